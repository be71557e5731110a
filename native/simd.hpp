// Vectors of LANES doubles, error-free arithmetic on them, and scratch memory.
//
// Everything in the kernel headers has internal linkage and uses no standard-library template:
// the linker would otherwise be free to keep the AVX-512 copy of a shared function.
#pragma once
#include <cstring>
#include <new>
#ifdef __FMA__
#include <immintrin.h>
#endif

#include "kernels.hpp"

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 12")

namespace riskfit {
namespace {

constexpr Index lanes = LANES;
typedef double Vec __attribute__((vector_size(8 * LANES)));
typedef std::int64_t Bits __attribute__((vector_size(8 * LANES)));

constexpr double infinity = __builtin_inf(), not_a_number = __builtin_nan("");

constexpr Index round_up(Index n, Index step) { return (n + step - 1) / step * step; }
template <class T> INLINE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }

template <class T> INLINE T read(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}
// Unlike memcpy, a store of this type cannot change a pointer or a count, which stay in registers.
typedef double Unaligned __attribute__((vector_size(8 * LANES), aligned(8)));
INLINE Vec load(const double* from) { return *reinterpret_cast<const Unaligned*>(from); }
INLINE void store(double* to, Vec value) { *reinterpret_cast<Unaligned*>(to) = value; }
INLINE Vec splat(double value) { return value - Vec{}; }
INLINE Vec magnitude(Vec v) { return (Vec)((Bits)v & INT64_MAX); }

// The first `count` values, and `rest` in any lane beyond them.
INLINE Vec load_some(const double* from, Index count, double rest) {
    if (count >= lanes) return load(from);
    Vec v = splat(rest);
    for (Index l = 0; l < count; ++l) v[l] = from[l];
    return v;
}

INLINE void store_some(double* to, Index count, Vec value) {
    if (count >= lanes) return store(to, value);
    for (Index l = 0; l < count; ++l) to[l] = value[l];
}

// The entries at these positions of a table that has `count` of them.
INLINE Vec pick(const double* table, [[maybe_unused]] Index count, Bits positions) {
#if LANES == 8 && defined(__AVX512F__)
    if (count <= 8) return _mm512_permutexvar_pd((__m512i)positions, _mm512_maskz_loadu_pd((1 << count) - 1, table));
#endif
    Vec v{};
    UNROLL for (int l = 0; l < lanes; ++l) v[l] = table[positions[l]];
    return v;
}

// a * b + c, rounded once.
INLINE double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
INLINE Vec fused(Vec a, Vec b, Vec c) {
#if LANES == 8 && defined(__AVX512F__)
    return _mm512_fmadd_pd(a, b, c);
#elif LANES == 4 && defined(__FMA__)
    return _mm256_fmadd_pd(a, b, c);
#else
    UNROLL for (int l = 0; l < lanes; ++l) c[l] = fused(a[l], b[l], c[l]);
    return c;
#endif
}

// a * b + c, whichever way is faster.
INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
    return fused(a, b, c);
#else
    return a * b + c;
#endif
}

// NaN becomes `least`. Compilers make a comparison with a constant into two instructions.
INLINE Vec clamped(Vec v, Vec least, Vec most) {
#if LANES == 8 && defined(__AVX512F__)
    return _mm512_min_pd(_mm512_max_pd(v, least), most);
#elif LANES == 4 && defined(__FMA__)
    return _mm256_min_pd(_mm256_max_pd(v, least), most);
#else
    return smaller(larger(v, least), most);
#endif
}

INLINE Vec root(Vec v) {
    UNROLL for (int l = 0; l < lanes; ++l) v[l] = __builtin_sqrt(v[l]);
    return v;
}

// Joins the lanes in pairs, so that few steps wait for another.
template <class Join> INLINE double across(Vec v, Join join) {
    UNROLL for (int half = lanes / 2; half; half /= 2) {
        Vec other{};
        UNROLL for (int l = 0; l < lanes; ++l) other[l] = v[l ^ half];
        v = join(v, other);
    }
    return v[0];
}

INLINE double sum(Vec v) { return across(v, [](Vec a, Vec b) { return a + b; }); }
INLINE double greatest(Vec v) { return across(v, [](Vec a, Vec b) { return larger(b, a); }); }

INLINE bool any(Bits marks) {
#if LANES == 8 && defined(__AVX512F__)
    return _mm512_movepi64_mask((__m512i)marks);
#elif LANES == 4 && defined(__FMA__)
    return _mm256_movemask_pd((Vec)marks);
#else
    std::int64_t found = 0;
    UNROLL for (int l = 0; l < lanes; ++l) found |= marks[l];
    return found;
#endif
}

// Adds the sums of four vectors to four consecutive numbers.
INLINE void add_sums(double* to, const Vec* v) {
#if LANES == 8 && defined(__AVX512F__)
    const Vec a = _mm512_unpacklo_pd(v[0], v[1]) + _mm512_unpackhi_pd(v[0], v[1]);
    const Vec b = _mm512_unpacklo_pd(v[2], v[3]) + _mm512_unpackhi_pd(v[2], v[3]);
    const Vec pairs = _mm512_shuffle_f64x2(a, b, 0x44) + _mm512_shuffle_f64x2(a, b, 0xee);
    const Vec all = _mm512_shuffle_f64x2(pairs, pairs, 0x08) + _mm512_shuffle_f64x2(pairs, pairs, 0x0d);
    _mm256_storeu_pd(to, _mm256_loadu_pd(to) + _mm512_castpd512_pd256(all));
#elif LANES == 4 && defined(__FMA__)
    Vec a = _mm256_hadd_pd(v[0], v[1]), b = _mm256_hadd_pd(v[2], v[3]);
    store(to, load(to) + (_mm256_permute2f128_pd(a, b, 0x21) + _mm256_blend_pd(a, b, 0xc)));
#else
    UNROLL for (int j = 0; j < 4; ++j) to[j] += sum(v[j]);
#endif
}

// (hi, lo) += x, with the rounding error of the sum kept in lo (Knuth's two-sum).
template <class T> INLINE void add_exactly(T& hi, T& lo, T x) {
    T total = hi + x, part = total - hi;
    lo += (hi - (total - part)) + (x - part);
    hi = total;
}

template <class T> INLINE void add_product(T& hi, T& lo, T a, T b) {
    T product = a * b;
    lo += fused(a, b, -product);
    add_exactly(hi, lo, product);
}

// The same in four operations rather than ten, where hi starts at four times a bound on the sum:
// it then stays within a factor of two of itself, so the step that it took is exact.
INLINE void add_product_offset(Vec& hi, Vec& lo, Vec a, Vec b) {
    Vec total = fused(a, b, hi);
    lo += fused(a, b, hi - total);
    hi = total;
}

template <class T> INLINE void normalise(T& hi, T& lo) {
    T rest = lo;
    lo = T{};
    add_exactly(hi, lo, rest);
}

INLINE double dot(const double* a, const double* b, Index count) {
    Vec total{};
    Index i = 0;
    if (count >= 8 * lanes) {
        // Four sums, so that no addition waits for the last.
        Vec parts[4] = {};
        for (; i + 4 * lanes <= count; i += 4 * lanes)
            UNROLL for (int v = 0; v < 4; ++v)
                parts[v] = multiply_add(load(a + i + v * lanes), load(b + i + v * lanes), parts[v]);
        total = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    for (; i + lanes <= count; i += lanes) total = multiply_add(load(a + i), load(b + i), total);
    double result = sum(total);
    for (; i < count; ++i) result += a[i] * b[i];
    return result;
}

// to += factor * from
INLINE void add_scaled(double* to, const double* from, double factor, Index count) {
    Index i = 0;
    _Pragma("GCC unroll 2") for (; i + lanes <= count; i += lanes)
        store(to + i, multiply_add(load(from + i), splat(factor), load(to + i)));
    for (; i < count; ++i) to[i] += factor * from[i];
}

template <class T> INLINE void clear(T* data, Index count) { std::memset(data, 0, count * sizeof(T)); }

// Zeroed, cache-aligned memory that lasts for a scope.
template <class T> class Scratch {
   public:
    explicit Scratch(Index count)
        : data_(static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{64}))) {
        clear(data_, count);
    }
    Scratch(const Scratch&) = delete;
    ~Scratch() { ::operator delete(data_, std::align_val_t{64}); }
    operator T*() const { return data_; }

   private:
    T* data_;
};

}  // namespace
}  // namespace riskfit
