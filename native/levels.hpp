// Loops over the levels of categories too large to write out: find them, sum by them, look them up.
// Their time goes on memory and not on arithmetic, so one build serves every processor.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "kernels.hpp"

namespace riskfit::levels {

using Code = std::int32_t;
using Key = std::uint64_t;
using Columns = std::vector<const double*>;

inline Index checked(Index position, Index size) {
    if (position < 0 || position >= size) throw std::invalid_argument("a code names no level");
    return position;
}

// The SplitMix64 scrambler.
inline Key scrambled(Key bits) {
    bits += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

// Rows in no order of level would each wait for memory, so a later row's entries are fetched.
inline void fetch_ahead(const double* table, Index pitch, const Code* codes, Index i, Index rows) {
    if (i + 16 >= rows || codes[i + 16] == codes[i + 15]) return;
    const auto start = reinterpret_cast<std::uintptr_t>(table) + codes[i + 16] * pitch * sizeof(double);
    for (Index j = 0; j < pitch + 7; j += 8) __builtin_prefetch(reinterpret_cast<const void*>(start + j * sizeof(double)));
}

// A row for each level, `pitch` apart.
struct Table {
    const double* values;
    Index levels, width, pitch;
    const double* operator[](Index code) const { return values + checked(code, levels) * pitch; }
};

// An open hash table of 2^bits slots, each -1 or a position in `known`. A key that is not there
// gets the next position or, with no `room` given, -1. Returns how many queries were answered,
// which is fewer than all once the room is used up.
inline Index look_up(Code* slots, int bits, Key* known, Index& count, Index room, const Key* queries, Index size,
                     Code* codes) {
    const Key mask = (Key(1) << bits) - 1;
    const auto home = [bits](Key key) { return key * 0x9E3779B97F4A7C15 >> (64 - bits); };
    for (Index i = 0; i < size; ++i) {
        const Key key = queries[i];
        // In a sorted panel, most rows repeat the one before.
        if (i && key == queries[i - 1]) {
            codes[i] = codes[i - 1];
            continue;
        }
        if (i + 16 < size) __builtin_prefetch(slots + home(queries[i + 16]));
        Key slot = home(key);
        while (slots[slot] >= 0 && known[checked(slots[slot], count)] != key) slot = (slot + 1) & mask;
        if (slots[slot] < 0 && room) {
            if (count == room) return i;
            known[count] = key, slots[slot] = Code(count++);
        }
        codes[i] = slots[slot];
    }
    return size;
}

// Calls `visit` on up to four columns at a time, with the first one's position. Their addresses then
// stay in registers.
template <class Visit> void in_fours(Index width, Visit visit) {
    Index j = 0;
    for (; j + 4 <= width; j += 4) visit(j, std::integral_constant<int, 4>{});
    if (j + 2 <= width) visit(j, std::integral_constant<int, 2>{}), j += 2;
    if (j < width) visit(j, std::integral_constant<int, 1>{});
}

// So many rows are taken at a time, and their levels' entries stay in the cache meanwhile.
constexpr Index run = 256;

// Adds each row's weight, and then its weighted and shifted columns, to its level's row of `sums`.
inline void add_rows(double* sums, Index levels, Index pitch, const Code* codes, Index rows, const Columns& columns,
                     const double* shift, const double* weights) {
    double *entries[run], own[run];
    for (Index start = 0; start < rows; start += run) {
        const Index count = std::min(run, rows - start);
        for (Index i = 0; i < count; ++i) {
            entries[i] = sums + checked(codes[start + i], levels) * pitch;
            *entries[i]++ += own[i] = weights ? weights[start + i] : 1;
        }
        in_fours(columns.size(), [&](Index first, auto width) {
            const double* from[width];
            double less[width], values[width];
            for (int j = 0; j < width; ++j) from[j] = columns[first + j] + start, less[j] = shift[first + j];
            for (Index i = 0; i < count; ++i) {
                for (int j = 0; j < width; ++j) values[j] = own[i] * (from[j][i] - less[j]);
                for (int j = 0; j < width; ++j) entries[i][first + j] += values[j];
            }
        });
    }
}

// Adds each row of a table to its level's row of `sums`.
inline void add_table(double* sums, Index levels, const Code* codes, const Table& more) {
    for (Index i = 0; i < more.levels; ++i) {
        fetch_ahead(sums, more.width, codes, i, more.levels);
        double* to = sums + checked(codes[i], levels) * more.width;
        const double* from = more[i];
        for (Index j = 0; j < more.width; ++j) to[j] += from[j];
    }
}

// Each shifted column, less each table's entry for the row's level. `out` has a column after another.
inline void subtract_rows(const Columns& columns, const double* shift, const std::vector<Table>& tables,
                          const std::vector<const Code*>& codes, Index rows, double* out) {
    const double* entries[run];
    for (Index start = 0; start < rows; start += run) {
        const Index count = std::min(run, rows - start);
        for (std::size_t k = 0; k < tables.size(); ++k) {
            for (Index i = 0; i < count; ++i) entries[i] = tables[k][codes[k][start + i]];
            for (std::size_t j = 0; j < columns.size(); ++j) {
                double* to = out + j * rows + start;
                const double *from = k ? to : columns[j] + start, less = k ? 0 : shift[j];
                for (Index i = 0; i < count; ++i) to[i] = (from[i] - less) - entries[i][j];
            }
        }
    }
}

inline double dot(const double* a, const double* b, Index size) {
    double sums[8] = {};
    Index i = 0;
    for (; i + 8 <= size; i += 8)
        for (int k = 0; k < 8; ++k) sums[k] += a[i + k] * b[i + k];
    for (; i < size; ++i) sums[0] += a[i] * b[i];
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// A lower triangle, of which row i holds the columns from first(i) to i and ends at ends[i + 1].
struct Envelope {
    double* values;
    const Index* ends;
    Index size;
    Index first(Index i) const { return i + 1 - (ends[i + 1] - ends[i]); }
    // Indexed by column. A row is never longer than the entries up to its end.
    double* row(Index i) const { return values + (ends[i + 1] - 1 - i); }
    double at(Index i, Index j) const {
        const Index low = std::min(i, j), high = std::max(i, j);
        return low < first(high) ? 0 : row(high)[low];
    }
};

// Cholesky's factor in place, with the reciprocal on its diagonal: 0 for a pivot within its noise.
inline void factor(const Envelope& m, const double* noise) {
    for (Index i = 0; i < m.size; ++i) {
        double* row = m.row(i);
        const Index first = m.first(i);
        for (Index j = first; j < i; ++j) {
            const Index from = std::max(first, m.first(j));
            row[j] = (row[j] - dot(row + from, m.row(j) + from, j - from)) * m.row(j)[j];
        }
        const double pivot = row[i] - dot(row + first, row + first, i - first);
        row[i] = pivot > noise[i] ? 1 / std::sqrt(pivot) : 0;
    }
}

// Turns a right side into a solution, given the factor.
inline void substitute(const Envelope& m, double* x) {
    for (Index i = 0; i < m.size; ++i) {
        const Index first = m.first(i);
        x[i] = (x[i] - dot(m.row(i) + first, x + first, i - first)) * m.row(i)[i];
    }
    for (Index i = m.size - 1; i >= 0; --i) {
        const double *row = m.row(i), own = x[i] *= row[i];
        for (Index j = m.first(i); j < i; ++j) x[j] -= own * row[j];
    }
}

// Turns the factor into the entries of the inverse that lie in the envelope (Takahashi's recurrence).
inline void invert(const Envelope& m) {
    std::vector<double> column(m.size), product(m.size);
    std::vector<Index> below, edges;
    for (Index j = m.size - 1; j >= 0; --j) {
        // The rows that reach column j, and where their unbroken runs start and stop.
        if (j + 1 < m.size) below.insert(below.begin(), j + 1);
        below.erase(std::remove_if(below.begin(), below.end(), [&](Index i) { return m.first(i) > j; }), below.end());
        edges.clear();
        const double scale = m.row(j)[j];
        for (const Index i : below) {
            column[i] = m.row(i)[j] * scale, product[i] = 0;
            if (edges.empty() || edges.back() != i) edges.insert(edges.end(), {i, i});
            ++edges.back();
        }
        for (const Index i : below) {
            const double *row = m.row(i), own = column[i];
            double total = row[i] * own;
            for (std::size_t e = 0; e < edges.size() && edges[e] < i; e += 2) {
                const Index start = edges[e], stop = std::min(edges[e + 1], i);
                total += dot(row + start, column.data() + start, stop - start);
                for (Index k = start; k < stop; ++k) product[k] += own * row[k];
            }
            product[i] += total;
        }
        double diagonal = scale * scale;
        for (const Index i : below) diagonal += column[i] * product[i], m.row(i)[j] = -product[i];
        m.row(j)[j] = diagonal;
    }
}

// A matrix with a row for each level: a `table`, or with `starts` and `columns` compressed rows.
struct Shares {
    Table table;
    const Index* starts;
    const Code* columns;
    Index levels;

    template <class Visit> void each(Index level, Visit visit) const {
        if (starts)
            for (Index e = starts[checked(level, levels)]; e < starts[level + 1]; ++e) visit(columns[e], *table[e]);
        else {
            const double* row = table[level];
            for (Index j = 0; j < table.width; ++j) visit(j, row[j]);
        }
    }

};

// Entries of a symmetric matrix times a level's shares. Beside a table, the matrix is written in full.
class Products {
   public:
    Products(const Envelope& m, const Shares& shares) : m_(m), shares_(shares) {
        if (shares.starts) return;
        if (shares.table.width != m.size) throw std::invalid_argument("the shares do not fit");
        for (Index i = 0; i < m.size * m.size; ++i) full_.push_back(m.at(i / m.size, i % m.size));
    }

    double operator()(Index level, Index j) const {
        checked(j, m_.size);
        if (!shares_.starts) return dot(full_.data() + j * m_.size, shares_.table[level], m_.size);
        double total = 0;
        shares_.each(level, [&](Index k, double share) { total += share * m_.at(j, checked(k, m_.size)); });
        return total;
    }

   private:
    const Envelope& m_;
    const Shares& shares_;
    std::vector<double> full_;
};

// c'Mc for each row c of the shares.
inline void level_forms(const Envelope& m, const Shares& shares, double* out) {
    const Products product(m, shares);
    for (Index level = 0; level < shares.levels; ++level) {
        double total = 0;
        shares.each(level, [&](Index j, double share) { total += share * product(level, j); });
        out[level] = total;
    }
}

// d'Md - 2d'Mc for each row, where d marks its `others` and c is its level's row of the shares.
inline void row_forms(const Envelope& m, const Shares& shares, const Code* codes, const std::vector<const Code*>& others,
                      Index rows, double* out) {
    const Products product(m, shares);
    for (Index i = 0; i < rows; ++i) {
        if (!shares.starts) fetch_ahead(shares.table.values, shares.table.pitch, codes, i, rows);
        double total = 0;
        for (const Code* own : others) total -= 2 * product(codes[i], own[i]);
        for (const Code* a : others)
            for (const Code* b : others) total += m.at(a[i], b[i]);
        out[i] = total;
    }
}

}  // namespace riskfit::levels
