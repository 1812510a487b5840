// Stands in for libcuda.so.1. It runs nothing and records the last launch. The test that builds it
// adds a weak stub for every other function that Triton's launcher links against.
#include <cuda.h>
#include <string.h>

// The test sets the size of each parameter, as the real driver knows it from the cubin.
int parameterBytes[32];
unsigned long long parameters[32];
// Launches so far; grid x, y, z; threads; shared bytes; stream; cluster size; dependent launch.
unsigned long long lastLaunch[9];

// A thread has no context until one is set or pushed.
static __thread CUcontext contexts[8];
static __thread int top;

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **values, void **extra) {
  if (!contexts[top])
    return CUDA_ERROR_INVALID_CONTEXT;
  unsigned long long record[9] = {
      lastLaunch[0] + 1, config->gridDimX,       config->gridDimY,        config->gridDimZ,
      config->blockDimX, config->sharedMemBytes, (size_t)config->hStream, 1};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      record[7] = config->attrs[i].value.clusterDim.x;
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      record[8] = 1;
  }
  memcpy(lastLaunch, record, sizeof record);
  memset(parameters, 0, sizeof parameters);
  for (int i = 0; parameterBytes[i]; ++i)
    memcpy(&parameters[i], values[i], parameterBytes[i]);
  return CUDA_SUCCESS;
}

// Maps encoded so far; then, of the last: type, swizzle, fill, two extents, a stride, the box's
// sides.
unsigned long long lastMap[9];

// The map starts with its tensor's address.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (!contexts[top])
    return CUDA_ERROR_INVALID_CONTEXT;
  if (rank != 2)
    return CUDA_ERROR_INVALID_VALUE;
  unsigned long long record[9] = {lastMap[0] + 1, type,       swizzle, fill,  shape[0],
                                  shape[1],       strides[0], box[0],  box[1]};
  memcpy(lastMap, record, sizeof record);
  memcpy(map, &address, sizeof address);
  return CUDA_SUCCESS;
}

// "Device memory" is the first 4 GiB.
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
  if (!contexts[top])
    return CUDA_ERROR_INVALID_CONTEXT;
  return address >> 32 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = contexts[top];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  contexts[top] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts[++top] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = contexts[top--];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)parameters;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = 232448;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction f) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 512 : 0;
  return CUDA_SUCCESS;
}
