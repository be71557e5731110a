// Linear maps of each row: predictions, residuals, and coordinates in which X'X is the identity.
#pragma once
#include "runs.hpp"

namespace riskfit {
namespace {

// Replaces a tile's columns by their whitened values, and its response by the residual.
class TileWhitener {
   public:
    TileWhitener(Tile& tile, const Whitener& whitener)
        : tile_(tile), whitener_(whitener), groups_((tile.slots + 3) / 4),
          hi_(groups_ * 4 * tile.slots), lo_(whitener.exact ? groups_ * 4 * tile.slots : 0),
          extra_hi_(tile.terms ? groups_ * 4 * tile.pitch : 0),
          extra_lo_(tile.terms ? tile.slots * tile.pitch : 0), largest_(tile.slots),
          across_(round_up(tile.slots, larger<Index>(4, lanes))), by_code_(tile.scattered * across_),
          by_row_(tile.terms ? tile.capacity * across_ : 0), runs_(tile), leverage(tile.pitch) {
        for (Index j = 0; j < tile.slots; ++j)
            for (Index c = 0; c < tile.scattered; ++c)
                by_code_[c * across_ + j] = whitener.map.hi[(tile.scattered + j) * tile.width + c];
        // Four rows of the map at a time, interleaved, counted from the last.
        for (Index g = 0; g < groups_; ++g)
            for (Index k = 0; k < 4; ++k) {
                const Index r = end(g) - 4 + k, from = (tile.scattered + r) * tile.width + tile.scattered;
                for (Index c = 0; c <= r; ++c) {
                    hi_[(g * tile.slots + c) * 4 + k] = whitener.map.hi[from + c];
                    if (whitener.exact) lo_[(g * tile.slots + c) * 4 + k] = whitener.map.lo[from + c];
                }
            }
    }

    void apply() {
        if (tile_.terms) whitener_.exact ? gather_exact() : gather();
        whitener_.exact ? multiply_exact() : multiply();
        const Index rows = tile_.rows, pitch = tile_.pitch, last = tile_.slots - 1;
        const double* values = tile_.values;
        for (Index i = 0; i < rows; i += 3 * lanes) {
            Vec total[3] = {};
            for (Index j = 0; j < last; ++j)
                UNROLL for (int v = 0; v < 3; ++v) {
                    Vec z = load(values + j * pitch + i + v * lanes);
                    total[v] = multiply_add(z, z, total[v]);
                }
            UNROLL for (int v = 0; v < 3; ++v) store(leverage + i + v * lanes, total[v]);
        }
        runs_.add_forms(whitener_.coupling, leverage);
    }

   private:
    Index end(Index group) const { return tile_.slots - 4 * group; }

    // What the scattered columns add to each whitened one.
    void gather() {
        const Index rows = tile_.rows, count = tile_.count, across = across_, pitch = tile_.pitch;
        clear<double>(by_row_, rows * across);
        for (Index t = 0; t < tile_.terms; ++t)
            for (Index i = 0; i < count; ++i)
                if (const Index code = tile_.code(t, i); code >= 0)
                    add_scaled(by_row_ + i * across, by_code_ + code * across, tile_.value(t, i), across);
        transpose(by_row_, across, extra_hi_, pitch, rows, tile_.slots);
    }

    void gather_exact() {
        clear<double>(extra_hi_, tile_.slots * tile_.pitch);
        clear<double>(extra_lo_, tile_.slots * tile_.pitch);
        const Index count = tile_.count;
        for (Index t = 0; t < tile_.terms; ++t) {
            Index codes[tile_rows];
            double values[tile_rows];
            for (Index i = 0; i < count; ++i) {
                codes[i] = larger<Index>(tile_.code(t, i), 0);
                values[i] = tile_.code(t, i) < 0 ? 0 : tile_.value(t, i);
            }
            for (Index j = 0; j < tile_.slots; ++j) {
                const Index row = (tile_.scattered + j) * tile_.width;
                const double *map_hi = whitener_.map.hi + row, *map_lo = whitener_.map.lo + row;
                double *hi = extra_hi_ + j * tile_.pitch, *lo = extra_lo_ + j * tile_.pitch;
                for (Index i = 0; i < count; ++i) {
                    add_product(hi[i], lo[i], values[i], map_hi[codes[i]]);
                    lo[i] += values[i] * map_lo[codes[i]];
                }
            }
        }
    }

    // Later columns depend on earlier ones alone, so working backwards needs no second tile.
    void multiply() {
        const Index rows = tile_.rows, pitch = tile_.pitch, slots = tile_.slots;
        const bool extra = tile_.terms;
        double* values = tile_.values;
        for (Index i = 0; i < rows; i += 3 * lanes)
            for (Index g = 0; g < groups_; ++g) {
                const Index stop = slots - 4 * g;
                const double* map = hi_ + g * slots * 4;
                Vec total[4][3] = {};
                auto add_column = [&](Index c, int first) __attribute__((always_inline)) {
                    Vec x[3];
                    UNROLL for (int v = 0; v < 3; ++v) x[v] = load(values + c * pitch + i + v * lanes);
                    UNROLL for (int k = 0; k < 4; ++k) {
                        if (k < first) continue;
                        const Vec factor = splat(map[c * 4 + k]);
                        UNROLL for (int v = 0; v < 3; ++v)
                            total[k][v] = multiply_add(x[v], factor, total[k][v]);
                    }
                };
                for (Index c = 0; c < stop - 3; ++c) add_column(c, 0);
                // The map is triangular, so the last three columns reach fewer and fewer rows.
                if (stop >= 3) add_column(stop - 3, 1);
                if (stop >= 2) add_column(stop - 2, 2);
                add_column(stop - 1, 3);
                UNROLL for (int k = 0; k < 4; ++k) {
                    if (stop - 4 + k < 0) continue;
                    UNROLL for (int v = 0; v < 3; ++v) {
                        const Index at = (stop - 4 + k) * pitch + i + v * lanes;
                        store(values + at, extra ? total[k][v] + load(extra_hi_ + at) : total[k][v]);
                    }
                }
            }
    }

    void multiply_exact() {
        const Index rows = tile_.rows, pitch = tile_.pitch, slots = tile_.slots;
        double* values = tile_.values;
        for (Index c = 0; c < slots; ++c) {
            Vec most{};
            for (Index i = 0; i < rows; i += lanes)
                most = larger(magnitude(load(values + c * pitch + i)), most);
            largest_[c] = 4 * greatest(most);
        }
        for (Index g = 0; g < groups_; ++g) {
            const Index stop = end(g);
            const double *map_hi = hi_ + g * slots * 4, *map_lo = lo_ + g * slots * 4;
            double bound[4] = {};
            for (Index c = 0; c < stop; ++c)
                UNROLL for (int k = 0; k < 4; ++k) bound[k] += __builtin_fabs(map_hi[c * 4 + k]) * largest_[c];
            for (Index i = 0; i < rows; i += lanes) {
                Vec hi[4], lo[4] = {}, rest[4] = {};
                UNROLL for (int k = 0; k < 4; ++k) hi[k] = splat(bound[k]);
                for (Index c = 0; c < stop; ++c) {
                    const Vec x = load(values + c * pitch + i);
                    UNROLL for (int k = 0; k < 4; ++k) {
                        add_product_offset(hi[k], lo[k], x, splat(map_hi[c * 4 + k]));
                        rest[k] = multiply_add(x, splat(map_lo[c * 4 + k]), rest[k]);
                    }
                }
                UNROLL for (int k = 0; k < 4; ++k) {
                    if (stop - 4 + k < 0) continue;
                    const Index at = (stop - 4 + k) * pitch + i;
                    hi[k] -= splat(bound[k]);
                    if (tile_.terms) hi[k] += load(extra_hi_ + at), lo[k] += load(extra_lo_ + at);
                    store(values + at, hi[k] + (lo[k] + rest[k]));
                }
            }
        }
    }

    Tile& tile_;
    const Whitener& whitener_;
    const Index groups_;
    Scratch<double> hi_, lo_, extra_hi_, extra_lo_, largest_;
    const Index across_;
    Scratch<double> by_code_, by_row_;
    Runs runs_;

   public:
    Scratch<double> leverage;  // x'(X'WX)^-1 x, before the row's own weight
};

void diagnose(const Block& block, const Whitener& whitener, double* residual, double* leverage) {
    Tile tile(block);
    TileWhitener whitened(tile, whitener);
    while (tile.advance()) {
        whitened.apply();
        std::memcpy(residual + tile.start, tile.response(), tile.count * sizeof(double));
        std::memcpy(leverage + tile.start, whitened.leverage, tile.count * sizeof(double));
    }
}

void whiten(const Block& block, const Whitener& whitener, double* out) {
    Tile tile(block);
    TileWhitener whitened(tile, whitener);
    const Index first = tile.scattered, width = tile.width;
    while (tile.advance()) {
        whitened.apply();
        for (Index i = 0; i < tile.count; ++i) {
            double* row = out + (tile.start + i) * width;
            clear(row, first);
            for (Index t = 0; t < tile.terms; ++t) {
                const Index code = tile.code(t, i);
                if (code < 0) continue;
                const double value = tile.value(t, i);
                for (Index r = code; r < first; ++r) row[r] += value * whitener.map.hi[r * width + code];
            }
            for (Index j = 0; j < tile.slots; ++j) row[first + j] = tile.slot(j)[i];
        }
    }
}

// One linear combination of each row's columns, the response among them.
void combine(const Block& block, Pair coefficients, bool exact, double* out) {
    Tile tile(block);
    Scratch<double> hi(tile.pitch), lo(tile.pitch);
    while (tile.advance()) {
        const Index rows = tile.rows;
        clear<double>(hi, rows);
        clear<double>(lo, rows);
        for (Index j = 0; j < tile.slots; ++j) {
            const Vec factor = splat(coefficients.hi[tile.scattered + j]);
            const Vec rest = splat(coefficients.lo[tile.scattered + j]);
            const double* column = tile.slot(j);
            const char* ahead = tile.ahead.take(column);
            for (Index i = 0; i < rows; i += lanes) {
                fetch(ahead, i);
                Vec x = load(column + i), total = load(hi + i);
                if (exact) {
                    Vec error = multiply_add(x, rest, load(lo + i));
                    add_product(total, error, x, factor);
                    store(lo + i, error);
                } else {
                    total = multiply_add(x, factor, total);
                }
                store(hi + i, total);
            }
        }
        for (Index t = 0; t < tile.terms; ++t)
            for (Index i = 0; i < tile.count; ++i) {
                const Index code = tile.code(t, i);
                if (code < 0) continue;
                add_product(hi[i], lo[i], tile.value(t, i), coefficients.hi[code]);
                lo[i] += tile.value(t, i) * coefficients.lo[code];
            }
        for (Index i = 0; i < tile.count; ++i) out[tile.start + i] = hi[i] + lo[i];
    }
}

}  // namespace
}  // namespace riskfit
