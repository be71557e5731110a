// Steps of Newton's method and of scoring that take a row at a time, where NumPy would make a
// chain of temporaries or call a scalar exponential.
#pragma once
#include "simd.hpp"

namespace riskfit {
namespace {

typedef std::uint64_t Unsigned __attribute__((vector_size(8 * LANES)));

// Calls each(first row, count) on every vector of rows. Whole vectors get a loop of their own.
template <class Each> INLINE void by_vectors(Index rows, Each each) {
    Index i = 0;
    for (; i + lanes <= rows; i += lanes) each(i, lanes);
    if (i < rows) each(i, rows - i);
}
#define BODY(i, count) [&](Index i, Index count) __attribute__((always_inline))

// The even and the odd powers are two chains, which run side by side. Count is even.
template <int Count> INLINE Vec power_series(const double (&coefficients)[Count], Vec x) {
    const Vec square = x * x;
    Vec even = splat(coefficients[Count - 2]), odd = splat(coefficients[Count - 1]);
    UNROLL for (int k = Count - 4; k >= 0; k -= 2) {
        even = multiply_add(even, square, splat(coefficients[k]));
        odd = multiply_add(odd, square, splat(coefficients[k + 1]));
    }
    return multiply_add(odd, x, even);
}

// Adding this rounds a number to a whole one, which is then in the sum's last bits.
constexpr double rounder = 0x1.8p52;

INLINE Vec power_of_two(Vec whole) {
    return (Vec)((Unsigned)(whole + (rounder + 1023)) << 52);
}

// exp(x) = 2^k exp(r) with |r| <= log(2) / 2, to a unit in the last place.
INLINE Vec exponential(Vec x) {
    constexpr double taylor[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                 1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    // log(2) in two parts, of which the first has few enough bits for an exact product.
    constexpr double log2_hi = 0x1.62e42feep-1, log2_lo = 0x1.a39ef35793c76p-33;
    const Vec within = clamped(x, splat(-750), splat(750));
    const Vec k = multiply_add(within, splat(0x1.71547652b82fep0), splat(rounder)) - rounder;
    const Vec r = multiply_add(k, splat(-log2_lo), multiply_add(k, splat(-log2_hi), within));
    // 2^k is applied in halves, so that only the result overflows or underflows.
    const Vec half = multiply_add(k, splat(0.5), splat(rounder)) - rounder;
    const Vec value = 1 + multiply_add(r * r, power_series(taylor, r), r);
    return x == x ? value * power_of_two(half) * power_of_two(k - half) : x;
}

// log(2^k (1 + t)) for t from 0 to 1, as 2 atanh(s). Past sqrt(2), it is log(2) + log((1 + t) / 2).
INLINE Vec log_one_plus(Vec t, Vec k = Vec{}) {
    constexpr double odd[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                              2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    const Vec halved = (Vec)((t > 0.4142) & (Bits)splat(1));
    const Vec s = (t - halved) / (t + 2 + halved), square = s * s;
    return multiply_add(k + halved, splat(0x1.62e42fefa39efp-1), multiply_add(s * square, power_series(odd, square), s + s));
}

void exponentials(const double* x, Index rows, double* out) {
    by_vectors(rows, BODY(i, count) { store_some(out + i, count, exponential(load_some(x + i, count, 0))); });
}

// The logarithm of each positive number, and of `otherwise` in place of any other.
void logarithms(const double* x, Index rows, double otherwise, double* out) {
    by_vectors(rows, BODY(i, count) {
        const Vec given = load_some(x + i, count, 1), positive = given > 0 ? given : splat(otherwise);
        const Bits tiny = positive < 0x1p-1000, bits = (Bits)(tiny ? positive * 0x1p64 : positive);
        const Vec fraction = (Vec)((bits & ((Index{1} << 52) - 1)) | (Bits)splat(1));
        const Vec k = (Vec)((Bits)((Unsigned)bits >> 52) - (tiny & 64) + (Bits)splat(rounder)) - (rounder + 1023);
        store_some(out + i, count, positive < infinity ? log_one_plus(fraction - 1, k) : positive);
    });
}

// Written from the likelier outcome's side, nothing overflows or cancels.
void logistic(const double* linear, const double* response, Index rows, double* losses, double* slopes,
              double* curvatures) {
    // Short loops keep several rows' chains of products in flight.
    by_vectors(rows, BODY(i, count) {
        store_some(curvatures + i, count, exponential(-magnitude(load_some(linear + i, count, 0))));
    });
    if (losses)
        by_vectors(rows, BODY(i, count) {
            store_some(losses + i, count, log_one_plus(load_some(curvatures + i, count, 0)));
        });
    by_vectors(rows, BODY(i, count) {
        const Vec eta = load_some(linear + i, count, 0), odds = load_some(curvatures + i, count, 0);
        const Vec likelier = 1 / (1 + odds), rarer = odds * likelier;
        const Vec surprise = load_some(response + i, count, 0) - (Vec)((eta > 0) & (Bits)splat(1));
        if (losses) store_some(losses + i, count, load_some(losses + i, count, 0) - surprise * eta);
        store_some(slopes + i, count, surprise + (eta > 0 ? rarer : -rarer));
        store_some(curvatures + i, count, rarer * likelier);
    });
}

// out = start + the columns times their factors. `start` may be null.
void add_columns(const Matrix& columns, const double* factors, const double* start, double* out) {
    const Index rows = columns.columns;
    // Four columns at a time are as many streams as the processor fetches well.
    for (Index j = 0; j < columns.rows || !j; j += 4, start = out) {
        const Index some = smaller<Index>(columns.rows - j, 4), pitch = columns.row_stride;
        const double* first = columns.data + j * pitch;
        Vec factor[4] = {};
        for (Index k = 0; k < some; ++k) factor[k] = splat(factors[j + k]);
        by_vectors(rows, BODY(i, count) {
            Vec total = start ? load_some(start + i, count, 0) : Vec{};
            UNROLL for (int k = 0; k < 4; ++k)
                if (k < some) total = multiply_add(load_some(first + k * pitch + i, count, 0), factor[k], total);
            store_some(out + i, count, total);
        });
    }
}

// NewtonSums, a lane at a time.
struct NewtonLanes {
    Vec loss{}, curvature{}, squares{}, slope_squares{};

    INLINE void add(Vec w, Vec value, Vec slope, Vec bend) {
        const Vec weighted = w * bend;
        loss = multiply_add(w, value, loss);
        curvature += weighted;
        squares = multiply_add(weighted, weighted, squares);
        slope_squares = multiply_add(w * slope, slope, slope_squares);
    }

    NewtonSums totals() const { return {sum(loss), sum(curvature), sum(squares), sum(slope_squares)}; }
};

NewtonSums newton_rows(const NewtonJob& given) {
    const NewtonJob job = given;
    NewtonLanes sums;
    by_vectors(job.rows, BODY(i, count) {
        const Vec w = load_some(job.weights + i, count, 0), slope = load_some(job.slopes + i, count, 0);
        const Vec bend = load_some(job.curvatures + i, count, 1);
        const Vec damped = bend + job.damping * load_some(job.secants + i, count, 0);
        sums.add(w, load_some(job.values + i, count, 0), slope, bend);
        store_some(job.out + i, count, w * damped);
        store_some(job.out + job.rows + i, count, slope / damped);
    });
    return sums.totals();
}

// Adds each weight to the bin of its value's size, with positive and negative values side by side.
void sketch(const double* values, const double* weights, Index rows, double stretch, int shift, Index first,
            Index bins, double* out) {
    for (Index i = 0; i < rows; ++i) {
        const double size = __builtin_fabs(values[i]) * stretch;
        const std::uint64_t bin = (read<std::uint64_t>(&size) >> shift) - first;
        if (bin < std::uint64_t(bins)) out[2 * bin + (values[i] < 0)] += weights[i];
    }
}

// Adds 1, w, w mean, w y and (w (y - mean))^2 to each row's bin. A row whose place is NaN has none.
void calibrate(const double* places, const double* means, const double* response, const double* weights,
               Index rows, Index bins, double* out) {
    for (Index i = 0; i < rows; ++i) {
        if (places[i] != places[i]) continue;
        double* bin = out + 5 * Index(smaller(larger(places[i], 0.0), double(bins - 1)));
        const double w = weights ? weights[i] : 1, mean = w * means[i], y = w * response[i];
        bin[0] += 1, bin[1] += w, bin[2] += mean, bin[3] += y, bin[4] += (y - mean) * (y - mean);
    }
}

#undef BODY

}  // namespace
}  // namespace riskfit
