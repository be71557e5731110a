// Functions of one column of a table: its range, and the bases that a formula makes from it.
#pragma once
#include "simd.hpp"

namespace riskfit {
namespace {

template <class One> INLINE Extremes extremes_of(Index rows, One one) {
    Vec low[2], high[2];
    Bits gaps{};
    low[0] = low[1] = splat(infinity), high[0] = high[1] = splat(-infinity);
    auto add = [&](Index i, auto value) {
        UNROLL for (int k = 0; k < 2; ++k) {
            Vec v{};
            UNROLL for (int l = 0; l < lanes; ++l) v[l] = value(i + k * lanes + l);
            low[k] = smaller(v, low[k]), high[k] = larger(v, high[k]), gaps |= v != v;
        }
    };
    Index i = 0;
    for (; i + 2 * lanes <= rows; i += 2 * lanes) add(i, one);
    if (i < rows) add(i, [&](Index row) { return one(smaller(row, rows - 1)); });
    return {-greatest(-smaller(low[0], low[1])), greatest(larger(high[0], high[1])), any(gaps)};
}

Extremes extremes(const double* values, const Index* index, Index rows) {
    if (index) return extremes_of(rows, [=](Index i) { return values[index[i]]; });
    return extremes_of(rows, [=](Index i) { return values[i]; });
}

// Cox and de Boor's recurrence, for the splines that are not zero between the middle knots of `near`.
INLINE void recurrence(Vec x, const Vec* near, const int degree, int derivative, Vec* value) {
    value[0] = splat(1);
    UNROLL for (int j = 1; j <= degree; ++j) {
        const bool slope = j > degree - derivative;
        Vec carried{};
        UNROLL for (int n = 0; n < j; ++n) {
            const Vec left = near[degree + n - j], right = near[degree + n];
            const Vec share = (slope ? double(j) * value[n] : value[n]) / (right - left);
            value[n] = slope ? carried - share : carried + share * (right - x);
            carried = slope ? share : share * (x - left);
        }
        value[j] = carried;
    }
}

// Splines are written out for so many rows at a time, since whole columns may share a set of the cache.
constexpr Index stretch = 128;

// Householder's reflection of each column of a count x stretch matrix.
void reflect(double* matrix, Index count, const double* mirror) {
    for (Index i = 0; i < stretch; i += lanes) {
        Vec along{};
        for (Index k = 0; k < count; ++k)
            if (mirror[k]) along += mirror[k] * load(matrix + k * stretch + i);
        for (Index k = 0; k < count; ++k)
            if (mirror[k]) store(matrix + k * stretch + i, load(matrix + k * stretch + i) - mirror[k] * along);
    }
}

INLINE void splines_of_degree(const SplineJob& job, const int degree) {
    const Index rows = job.rows, count = job.splines;
    const double* knots = job.knots;
    Scratch<double> written(job.first ? 0 : count * stretch);
    for (Index i = 0; i < rows; i += lanes) {
        const Vec given = load_some(job.x + i, rows - i, knots[0]);
        const Vec x = job.mirrors ? clamped(given, splat(knots[0]), splat(knots[count])) : given;
        Bits first{};
        for (Index k = degree + 1; k < count; ++k) first -= x >= knots[k];
        Vec near[2 * most_degrees], value[most_degrees + 1], slope[most_degrees + 1];
        UNROLL for (int k = 0; k < 2 * degree; ++k) near[k] = pick(knots + 1 + k, count - degree, first);
        recurrence(x, near, degree, job.derivative, value);
        if (job.mirrors && any(x != given)) {
            recurrence(x, near, degree, 1, slope);
            UNROLL for (int n = 0; n <= degree; ++n) value[n] += slope[n] * (given - x);
        }
        double* out = job.out + i;
        if (job.first) {
            UNROLL for (int n = 0; n <= degree; ++n) store_some(out + n * rows, rows - i, value[n]);
            for (Index l = 0; l < smaller(lanes, rows - i); ++l) job.first[i + l] = std::int32_t(first[l]);
            continue;
        }
        const Index at = i % stretch, done = smaller(at + lanes, at + rows - i);
        UNROLL for (int n = 0; n <= degree; ++n)
            UNROLL for (int l = 0; l < lanes; ++l) written[(first[l] + n) * stretch + at + l] = value[n][l];
        if (done < stretch && i + lanes < rows) continue;
        for (int m = 0; job.mirrors && m < 2; ++m) reflect(written, count, job.mirrors + m * count);
        for (Index k = 0; k < job.kept; ++k)
            for (Index j = 0; j < done; j += lanes)
                store_some(out - at + k * rows + j, done - j, load(written + (count - job.kept + k) * stretch + j));
        clear<double>(written, count * stretch);
    }
}

void splines(const SplineJob& job) {
    job.degree == 3 ? splines_of_degree(job, 3) : splines_of_degree(job, job.degree);
}

// Orthonormal polynomials of t = (x - centre) / unit, by b p' = (t - a) p - b_before p_before.
PolynomialSums polynomials(const double* x, Index rows, const double* state, Index degree, double* out) {
    Vec hi[2] = {}, lo[2] = {};
    for (Index i = 0; i < rows; i += lanes) {
        const Vec t = (load_some(x + i, rows - i, state[0]) - state[0]) / state[1];
        Vec p = splat(state[2]), before{};
        for (Index d = 0; d < degree; ++d) {
            const double a = state[3 + 2 * d], b = state[4 + 2 * d];
            const Vec next = ((t - a) * p - before) / b;
            before = b * p, p = next;
            if (out) store_some(out + d * rows + i, rows - i, p);
        }
        if (out) continue;
        for (Index l = rows - i; l < lanes; ++l) p[l] = 0;
        add_exactly(hi[0], lo[0], p * p);
        add_exactly(hi[1], lo[1], p * p * t);
    }
    return {sum(hi[0] + lo[0]), sum(hi[1] + lo[1])};
}

}  // namespace
}  // namespace riskfit
