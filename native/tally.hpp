// Summaries of held-out losses: their power sums, and the histogram behind prediction intervals.
#pragma once
#include "tile.hpp"

namespace riskfit {
namespace {

// Rows with no weight, or whose loss is NaN, are left out. `weights` may be null.
INLINE void add_losses(Tally& out, const double* losses, const double* weights, Index rows, double unit) {
    Vec count{}, w1{}, wu{}, w2{}, w2u{}, w2u2{}, w3{}, w3u{}, w3u2{}, w3u3{}, most{};
    const Vec inverse = splat(1 / unit), zero{};
    for (Index i = 0; i < rows; i += lanes) {
        Vec loss = load_some(losses + i, rows - i, not_a_number);
        Vec w = weights ? load_some(weights + i, rows - i, 0) : splat(1);
        const Bits present = (loss == loss) & (w > zero);
        w = present ? w : zero;
        loss = present ? loss : zero;
        const Vec v = w * (loss * inverse - 1), ww = w * w, vv = v * v;
        count += present ? splat(1) : zero;
        w1 += w;
        wu += v;
        w2 += ww;
        w2u = multiply_add(w, v, w2u);
        w2u2 += vv;
        w3 = multiply_add(ww, w, w3);
        w3u = multiply_add(ww, v, w3u);
        w3u2 = multiply_add(w, vv, w3u2);
        w3u3 = multiply_add(v, vv, w3u3);
        most = larger(w * loss, most);
    }
    out.count += sum(count), out.w += sum(w1), out.wu += sum(wu);
    out.w2 += sum(w2), out.w2u += sum(w2u), out.w2u2 += sum(w2u2);
    out.w3 += sum(w3), out.w3u += sum(w3u), out.w3u2 += sum(w3u2), out.w3u3 += sum(w3u3);
    if (greatest(most) <= out.largest[0]) return;
    for (Index i = 0; i < rows; ++i) {
        const double share = losses[i] * (weights ? weights[i] : 1);
        if (!(share > out.largest[0])) continue;
        int k = 1;
        for (; k < largest_kept && out.largest[k] < share; ++k) out.largest[k - 1] = out.largest[k];
        out.largest[k - 1] = share;
    }
}

Tally tally(const double* losses, const double* weights, Index rows, double unit) {
    Tally out{};
    for (Index i = 0; i < rows; i += tile_rows)
        add_losses(out, losses + i, weights ? weights + i : nullptr, smaller(tile_rows, rows - i), unit);
    return out;
}

// The bin of a signed value of the given size: bins for negative values come first, largest first.
template <int Precision, int Octaves, int First> INLINE Bits signed_bin(Vec value, Vec size) {
    constexpr std::int64_t half = Octaves << Precision, first = std::int64_t{1023 + First} << Precision;
    const Vec least = (Vec)(Bits{} + (first << (52 - Precision)));
    const Vec most = (Vec)(Bits{} + ((first + half - 1) << (52 - Precision)));
    typedef std::uint64_t Unsigned __attribute__((vector_size(8 * LANES)));
    const Bits step = (Bits)((Unsigned)smaller(larger(size, least), most) >> (52 - Precision)) - first;
    return half + (step ^ (value < Vec{}));
}

// At most `tile_rows` rows, of which the first is row `start` of the histogram's cells.
INLINE void bin_some(const double* fitted, const double* residual, Index rows, Index start,
                     const Histogram& histogram) {
    std::int64_t cells[tile_rows];
    const double per_spread = 1 / histogram.spread, per_unit = 1 / histogram.residual_unit;
    for (Index i = 0; i < rows; i += lanes) {
        const Vec f = (load_some(fitted + i, rows - i, 0) - histogram.centre) * per_spread;
        const Vec r = load_some(residual + i, rows - i, 0) * per_unit;
        const Bits cell =
            signed_bin<fitted_bits, fitted_octaves, fitted_first>(f, magnitude(f) + 1.0 / (1 << -fitted_first)) * residual_bins +
            signed_bin<residual_bits, residual_octaves, residual_first>(r, magnitude(r));
        const Bits marked = cell | (r != r);
        std::memcpy(cells + i, &marked, sizeof marked);
    }
    if (histogram.cells)
        for (Index i = 0; i < rows; ++i) histogram.cells[start + i] = std::int32_t(cells[i]);
    else
        for (Index i = 0; i < rows; ++i)
            if (cells[i] >= 0) ++histogram.counts[cells[i]];
}

void bin(const double* fitted, const double* residual, Index rows, const Histogram& histogram) {
    for (Index i = 0; i < rows; i += tile_rows)
        bin_some(fitted + i, residual + i, smaller(tile_rows, rows - i), i, histogram);
}

}  // namespace
}  // namespace riskfit
