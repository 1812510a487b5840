// Products of the inputs are exact in a double, so it changes no result that this file is compiled
// with fused multiply-adds, nor which of the CPU's vector widths is used.
#include "isa/Products.h"

#include <immintrin.h>

namespace sim {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Doubles4 = double __attribute__((vector_size(32)));

/// Four columns of each of eight rows.
template <class T>
void accumulateHalf(const double *a, const double *b, int depth, T *tile) {
  Doubles4 sums[8];
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row)
    if constexpr (std::is_same_v<T, double>)
      sums[row] = loadAs<Doubles4>(tile + 4 * row);
    else
      sums[row] = __builtin_convertvector(loadAs<Floats4>(tile + 4 * row), Doubles4);
  for (int k = 0; k < depth; ++k) {
    auto right = loadAs<Doubles4>(b + 8 * k);
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row)
      sums[row] += a[row * depth + k] * right;
  }
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row)
    if constexpr (std::is_same_v<T, double>) {
      storeAs(tile + 4 * row, sums[row]);
    } else {
      Floats4 values = __builtin_convertvector(sums[row], Floats4);
      __m128 nan = _mm_castsi128_ps(_mm_set1_epi32(0x7FFFFFFF));
      storeAs(tile + 4 * row, _mm_blendv_ps(values, nan, _mm_cmpunord_ps(values, values)));
    }
}

template <int Depth>
[[gnu::target("avx512f,avx512vl")]] void accumulateWide(const double *a, const Columns &b,
                                                        float *even, float *odd) {
  __m512d sums[8];
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row)
    sums[row] = _mm512_maskz_cvtps_pd(0xFF, _mm256_loadu2_m128(odd + 4 * row, even + 4 * row));
#pragma GCC unroll 4
  for (int k = 0; k < Depth; ++k) {
    __m512d right = _mm512_load_pd(b.values[k]);
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row)
      sums[row] = _mm512_fmadd_pd(_mm512_set1_pd(a[row * Depth + k]), right, sums[row]);
  }
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) {
    __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(0x7FFFFFFF));
    __mmask8 isNumber = _mm512_cmp_pd_mask(sums[row], sums[row], _CMP_ORD_Q);
    _mm256_storeu2_m128(odd + 4 * row, even + 4 * row,
                        _mm512_mask_cvtpd_ps(nan, isNumber, sums[row]));
  }
}

void setRow(double *row, __m256 values) {
  _mm256_store_pd(row, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
  _mm256_store_pd(row + 4, _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
}

} // namespace

void widenElements(const Type &type, const u8 *bytes, int size, float *out) {
  switch (type.format) {
  case Format::F16:
    for (int i = 0; i < size / 2; i += 8)
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(loadAs<__m128i>(bytes + 2 * i)));
    return;
  case Format::BF16:
    for (int i = 0; i < size / 2; i += 8)
      storeAs(out + i,
              _mm256_slli_epi32(_mm256_cvtepu16_epi32(loadAs<__m128i>(bytes + 2 * i)), 16));
    return;
  case Format::TF32:
    for (int i = 0; i < size / 4; i += 8)
      storeAs(out + i,
              _mm256_and_si256(loadAs<__m256i>(bytes + 4 * i), _mm256_set1_epi32(-0x2000)));
    return;
  case Format::None:
    for (int i = 0; i < size; ++i)
      out[i] = type.isSigned ? float(i8(bytes[i])) : float(bytes[i]);
    return;
  default:
    static const std::vector<float> table = [] {
      std::vector<float> values;
      for (int i = 0; i < 512; ++i)
        values.push_back(float(decode(i % 256, i < 256 ? Format::E4M3 : Format::E5M2)));
      return values;
    }();
    const float *values = &table[type.format == Format::E4M3 ? 0 : 256];
    for (int i = 0; i < size; ++i)
      out[i] = values[bytes[i]];
  }
}

void Columns::setFromColumns(const float *first, int depth) {
  for (int k = 0; k < depth; k += 4) {
    // Each half of a vector transposes four columns by four k.
    __m256 pairs[4];
    for (int t = 0; t < 4; ++t)
      pairs[t] = _mm256_loadu2_m128(first + (2 * t + 1) * depth + k, first + 2 * t * depth + k);
    __m256 low01 = _mm256_unpacklo_ps(pairs[0], pairs[1]),
           high01 = _mm256_unpackhi_ps(pairs[0], pairs[1]);
    __m256 low23 = _mm256_unpacklo_ps(pairs[2], pairs[3]),
           high23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    setRow(values[k], _mm256_shuffle_ps(low01, low23, 0x44));
    setRow(values[k + 1], _mm256_shuffle_ps(low01, low23, 0xEE));
    setRow(values[k + 2], _mm256_shuffle_ps(high01, high23, 0x44));
    setRow(values[k + 3], _mm256_shuffle_ps(high01, high23, 0xEE));
  }
}

void Columns::setFromRows(const float *first, int depth, int stride) {
  __m256i evenFirst = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
  for (int k = 0; k < depth; ++k)
    setRow(values[k], _mm256_permutevar8x32_ps(_mm256_loadu_ps(first + k * stride), evenFirst));
}

void accumulate(const double *a, const Columns &b, int depth, u32 *even, u32 *odd) {
  static const bool isWide =
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl");
  auto *first = reinterpret_cast<float *>(even), *second = reinterpret_cast<float *>(odd);
  if (isWide && depth == 16)
    return accumulateWide<16>(a, b, first, second);
  if (isWide && depth == 32)
    return accumulateWide<32>(a, b, first, second);
  accumulateHalf(a, &b.values[0][0], depth, even);
  accumulateHalf(a, &b.values[0][4], depth, odd);
}

void accumulate(const double *a, const Columns &b, int depth, double *even, double *odd) {
  accumulateHalf(a, &b.values[0][0], depth, even);
  accumulateHalf(a, &b.values[0][4], depth, odd);
}

} // namespace sim
