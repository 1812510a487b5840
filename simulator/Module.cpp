// The extension tilewright.sim._engine. It uses only CPython's stable ABI.
//
// This file alone is built for any x86-64. The others must have no global that needs a constructor,
// which would run before the CPU is checked.
#include "Simulation.h"

PyMODINIT_FUNC PyInit__engine() {
  if (!__builtin_cpu_supports("x86-64-v3")) {
    PyErr_SetString(PyExc_ImportError, "the simulator needs a CPU with AVX2 and FMA (x86-64-v3)");
    return nullptr;
  }
  static PyMethodDef methods[] = {
      {"load", sim::load, METH_O, nullptr}, {"run", sim::run, METH_VARARGS, nullptr}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_engine", "The simulator's engine.", 0,
                               methods};
  return PyModuleDef_Init(&module);
}
