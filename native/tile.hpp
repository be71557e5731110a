// A few rows of a block, packed column by column into cache.
#pragma once
#include "simd.hpp"

namespace riskfit {
namespace {

// A multiple of three vectors for every width of vector.
constexpr Index tile_rows = 192;

// Scattered rows are packed at most four at a time, since eight are slow to collect.
constexpr int pack_lanes = LANES < 4 ? LANES : 4;
typedef double Packed __attribute__((vector_size(8 * pack_lanes)));

// to[c][r] = from[r][c]. Both have room for a height and a width that are multiples of four.
INLINE void transpose(const double* from, Index from_pitch, double* to, Index to_pitch, Index height, Index width) {
    typedef double Four __attribute__((vector_size(32), aligned(8)));
    for (Index r = 0; r < height; r += 4)
        for (Index c = 0; c < width; c += 4) {
            Four v[4];
            UNROLL for (int k = 0; k < 4; ++k) v[k] = *reinterpret_cast<const Four*>(from + (r + k) * from_pitch + c);
            auto put = [&](int k, const Four& row) { *reinterpret_cast<Four*>(to + (c + k) * to_pitch + r) = row; };
            UNROLL for (int k = 0; k < 2; ++k) {
                const Four a{v[0][k], v[1][k], v[0][k + 2], v[1][k + 2]}, b{v[2][k], v[3][k], v[2][k + 2], v[3][k + 2]};
                put(k, Four{a[0], a[1], b[0], b[1]}), put(k + 2, Four{a[2], a[3], b[2], b[3]});
            }
        }
}

// Addresses that the next tile will read. Inner loops fetch them while they compute.
class Lookahead {
   public:
    explicit Lookahead(Index most) : spans_(most) {}
    void reset() { count_ = next_ = 0; }
    void add(const char* span) { spans_[count_++] = span; }
    // Each span is one column's worth of bytes. Without one, `idle` is fetched instead.
    const char* take(const void* idle) {
        return next_ < count_ ? spans_[next_++] : static_cast<const char*>(idle);
    }

   private:
    Scratch<const char*> spans_;
    Index count_ = 0, next_ = 0;
};

INLINE void fetch(const char* span, Index row) {
    auto address = reinterpret_cast<std::uintptr_t>(span) + row * sizeof(double);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

class Tile {
   public:
    explicit Tile(const Block& source)
        : block(source),
          scattered(block.expand ? 0 : block.coded),
          terms(block.expand ? 0 : block.terms),
          ones(block.coded - scattered),
          slots(ones + block.dense + 2),
          width(scattered + slots),
          // Middling widths stay in the first-level cache with half the rows.
          capacity(slots > 12 && slots <= 36 ? tile_rows / 2 : tile_rows),
          pitch(capacity + 8),
          values(round_up(slots, 4) * pitch),
          weights(pitch),
          low((block.dense + 1) * lanes),
          high((block.dense + 1) * lanes),
          ahead(block.dense + 2) {
        for (Index i = 0; i < (block.dense + 1) * lanes; ++i) low[i] = infinity, high[i] = -infinity;
    }

    // Packs the next rows, with zeros after the last. False when there are none before the `stop`.
    bool advance() {
        start += count;
        const Index before = count;
        count = smaller(capacity, stop - start);
        if (count <= 0) return false;
        rows = round_up(count, 3 * lanes);
        if (ones) expand_terms();
        for (Index i = 0; i < rows; i += lanes) store(slot(ones) + i, splat(1));
        if (count < rows) clear(slot(ones) + count, rows - count);
        if (block.weights)
            for (Index i = 0; i < rows; i += lanes)
                store(weights + i, block.weight_scale * load_some(block.weights + start + smaller(i, count), count - i, 0));
        else if (count != before)
            std::memcpy(weights, slot(ones), rows * sizeof(double));
        for (Index c = 0; c <= block.dense; ++c) switch (block.columns[c].type) {
                case Type::float64: pack<double>(c); break;
                case Type::float32: pack<float>(c); break;
                case Type::int64: pack<std::int64_t>(c); break;
                case Type::int32: pack<std::int32_t>(c); break;
            }
        plan_lookahead();
        return true;
    }

    double* slot(Index j) const { return values + j * pitch; }
    double* response() const { return slot(slots - 1); }
    Index code(Index t, Index i) const { return block.term[t].codes[start + i]; }
    double value(Index t, Index i) const {
        return block.term[t].values ? block.term[t].values[start + i] : 1.0;
    }

    const Block& block;
    const Index scattered, terms;  // coded columns, and their terms, that are not in the tile
    const Index ones, slots, width, capacity, pitch;
    Index start = 0, count = 0, rows = 0;  // `rows` is `count` with its padding
    Index stop = block.rows;
    Scratch<double> values, weights, low, high;
    Lookahead ahead;

   private:
    void expand_terms() {
        clear(slot(0), ones * pitch);
        for (Index t = 0; t < block.terms; ++t)
            for (Index i = 0; i < count; ++i) {
                // The slot of ones, which is filled next, takes the baseline's writes.
                Index c = code(t, i);
                slot(c < 0 ? ones : c)[i] = value(t, i);
            }
    }

    template <class T> void pack(Index c) {
        const char* data = block.columns[c].data;
        const Index stride = block.columns[c].stride;
        if (block.index) {
            const Index* index = block.index + start;
            pack_with(c, [=](Index i) { return double(read<T>(data + index[i] * stride)); });
            return;
        }
        data += start * stride;
        auto one = [=](Index i) { return double(read<T>(data + i * stride)); };
        if (stride != sizeof(T)) return pack_with(c, one);
        typedef T Several __attribute__((vector_size(sizeof(T) * lanes)));
        pack_with(c, one, [=](Index i) { return __builtin_convertvector(read<Several>(data + i * sizeof(T)), Vec); });
    }

    template <class One> INLINE void pack_with(Index c, One one) {
        pack_with(c, one, [=](Index i) {
            Packed v{};
            UNROLL for (int l = 0; l < pack_lanes; ++l) v[l] = one(i + l);
            return v;
        });
    }

    template <class One, class Several> INLINE void pack_with(Index c, One one, Several several) {
        using Values = decltype(several(0));
        constexpr Index step = sizeof(Values) / sizeof(double);
        double* to = slot(ones + 1 + c);
        const Values shift = block.shift[c] - Values{}, scale = block.scale[c] - Values{};
        Values least = read<Values>(low + c * lanes), most = read<Values>(high + c * lanes);
        auto put = [&](Index i, Values v) {
            least = smaller(v, least);
            most = larger(v, most);
            *reinterpret_cast<Values*>(to + i) = (v - shift) * scale;
        };
        const Index present = count;
        Index i = 0;
        _Pragma("GCC unroll 4") for (; i + step <= present; i += step) put(i, several(i));
        if (i < present) {
            Values v{};
            for (int l = 0; l < step; ++l) v[l] = one(smaller(i + l, present - 1));
            put(i, v);
        }
        if (present < rows) clear(to + present, rows - present);
        *reinterpret_cast<Values*>(low + c * lanes) = least;
        *reinterpret_cast<Values*>(high + c * lanes) = most;
    }

    void plan_lookahead() {
        ahead.reset();
        const Index following = start + count;
        if (following + capacity > block.rows) return;
        // An index mostly leaves out a few rows, so those that follow its next are wanted too.
        const Index next = block.index ? block.index[following] : following;
        constexpr Index size = sizeof(double);
        const Column& first = block.columns[0];
        const bool row_major = first.stride > size && first.stride <= (block.dense + 1) * size;
        for (Index c = 0; c <= block.dense; ++c) {
            const Column& column = block.columns[c];
            if (row_major && c * size < first.stride)
                ahead.add(first.data + next * first.stride + c * (capacity - 1) * size);
            else if (column.stride > 0 && column.stride <= size)
                ahead.add(column.data + next * column.stride);
        }
        if (block.weights) ahead.add(reinterpret_cast<const char*>(block.weights + following));
    }
};

}  // namespace
}  // namespace riskfit
