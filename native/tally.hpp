// Summaries of held-out losses: their power sums, and the histogram behind prediction intervals.
#pragma once
#include "tile.hpp"

namespace riskfit {
namespace {

// Rows whose loss is NaN are left out. `rows` is a whole number of vectors.
template <bool Weighted>
INLINE void add_losses(Tally& out, const double* losses, const double* weights, Index rows, double unit) {
    Vec count{}, w1{}, wu{}, w2{}, w2u{}, w2u2{}, w3{}, w3u{}, w3u2{}, w3u3{}, most{};
    const Vec inverse = splat(1 / unit), zero{};
    for (Index i = 0; i < rows; i += lanes) {
        const Vec loss = load(losses + i), weight = Weighted ? load(weights + i) : splat(1);
        const Bits present = loss == loss;
        const Vec v = present ? weight * (loss * inverse - 1) : zero, vv = v * v;
        count += present ? splat(1) : zero;
        wu += v;
        w2u2 += vv;
        w3u3 = multiply_add(v, vv, w3u3);
        most = larger(weight * loss, most);
        if constexpr (Weighted) {
            const Vec w = present ? weight : zero, ww = w * w;
            w1 += w;
            w2 += ww;
            w2u = multiply_add(w, v, w2u);
            w3 = multiply_add(ww, w, w3);
            w3u = multiply_add(ww, v, w3u);
            w3u2 = multiply_add(w, vv, w3u2);
        }
    }
    if constexpr (!Weighted) w1 = w2 = w3 = count, w2u = w3u = wu, w3u2 = w2u2;
    out.count += sum(count), out.w += sum(w1), out.wu += sum(wu);
    out.w2 += sum(w2), out.w2u += sum(w2u), out.w2u2 += sum(w2u2);
    out.w3 += sum(w3), out.w3u += sum(w3u), out.w3u2 += sum(w3u2), out.w3u3 += sum(w3u3);
    if (greatest(most) <= out.largest[0]) return;
    for (Index i = 0; i < rows; ++i) {
        const double share = losses[i] * (Weighted ? weights[i] : 1);
        if (!(share > out.largest[0])) continue;
        int k = 1;
        for (; k < largest_kept && out.largest[k] < share; ++k) out.largest[k - 1] = out.largest[k];
        out.largest[k - 1] = share;
    }
}

INLINE void copy_padded(double* to, const double* from, Index count, double rest) {
    for (Index i = 0; i < count; i += lanes) store(to + i, load_some(from + i, count - i, rest));
}

Tally tally(const double* losses, const double* weights, Index rows, double unit) {
    Tally out{};
    double some[tile_rows], their[tile_rows];
    for (Index i = 0; i < rows; i += tile_rows) {
        const Index count = smaller(tile_rows, rows - i), padded = round_up(count, lanes);
        copy_padded(some, losses + i, count, not_a_number);
        if (weights) copy_padded(their, weights + i, count, 0);
        weights ? add_losses<true>(out, some, their, padded, unit)
                : add_losses<false>(out, some, their, padded, unit);
    }
    return out;
}

// The bin of a signed value of the given size: bins for negative values come first, largest first.
// It is counted from the middle.
template <int Precision, int Octaves, int First> INLINE Bits signed_bin(Vec value, Vec size) {
    constexpr std::int64_t half = Octaves << Precision, first = std::int64_t{1023 + First} << Precision;
    const Vec least = (Vec)(Bits{} + (first << (52 - Precision)));
    const Vec most = (Vec)(Bits{} + ((first + half - 1) << (52 - Precision)));
    typedef std::uint64_t Unsigned __attribute__((vector_size(8 * LANES)));
    const Bits step = (Bits)((Unsigned)clamped(size, least, most) >> (52 - Precision)) - first;
    return step ^ (value < Vec{});
}

// At most `tile_rows` rows, padded to whole vectors, of which the first is row `start` of the cells.
INLINE void bin_some(const double* fitted, const double* residual, Index rows, Index start,
                     const Histogram& histogram) {
    constexpr Index middle = fitted_bins / 2 * residual_bins + residual_bins / 2;
    std::int64_t cells[tile_rows];
    const double centre = histogram.centre;
    const double per_spread = 1 / histogram.spread, per_unit = 1 / histogram.residual_unit;
    for (Index i = 0; i < rows; i += lanes) {
        const Vec f = (load(fitted + i) - centre) * per_spread, r = load(residual + i) * per_unit;
        const Bits cell =
            signed_bin<fitted_bits, fitted_octaves, fitted_first>(f, magnitude(f) + 1.0 / (1 << -fitted_first)) * residual_bins +
            signed_bin<residual_bits, residual_octaves, residual_first>(r, magnitude(r));
        const Bits marked = (cell + middle) | (r != r);
        std::memcpy(cells + i, &marked, sizeof marked);
    }
    if (histogram.cells)
        for (Index i = 0; i < rows; ++i) histogram.cells[start + i] = std::int32_t(cells[i]);
    else
        for (Index i = 0; i < rows; ++i)
            if (cells[i] >= 0) ++histogram.counts[cells[i]];
}

void bin(const double* fitted, const double* residual, Index rows, const Histogram& histogram) {
    double some[tile_rows], their[tile_rows];
    for (Index i = 0; i < rows; i += tile_rows) {
        const Index count = smaller(tile_rows, rows - i);
        copy_padded(some, fitted + i, count, 0);
        copy_padded(their, residual + i, count, 0);
        bin_some(some, their, count, i, histogram);
    }
}

}  // namespace
}  // namespace riskfit
