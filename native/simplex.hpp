// Barrodale and Roberts's long-step simplex for quantile regression.
//
// With a category, most edges move the fit at one level alone, and most steps change few edges.
// Both are noticed from the numbers, so a step costs what it touches.
#pragma once
#include "tile.hpp"

namespace riskfit {
namespace {

// The nearest rows along an edge whose gains add up to `need`, as a heap with the furthest on top.
class Crossings {
   public:
    Crossings(Index* rows, const double* residuals, const double* moves, const double* weights, double need)
        : rows_(rows), residuals_(residuals), moves_(moves), weights_(weights), short_(need) {}

    void add(Index row) {
        Index at = count++;
        for (; at && distance(rows_[(at - 1) / 2]) < distance(row); at = (at - 1) / 2) rows_[at] = rows_[(at - 1) / 2];
        rows_[at] = row;
        short_ -= gain(row);
        while (count > 1 && short_ + gain(rows_[0]) <= 0) drop_furthest();
        if (short_ <= 0) reach = distance(rows_[0]);
    }

    Index count = 0;
    double reach = infinity;  // no row beyond this is needed

   private:
    double distance(Index row) const { return residuals_[row] / moves_[row]; }
    double gain(Index row) const { return weights_[row] * __builtin_fabs(moves_[row]); }

    void drop_furthest() {
        short_ += gain(rows_[0]);
        const Index last = rows_[--count];
        Index at = 0;
        for (Index child; (child = 2 * at + 1) < count; at = child) {
            child += child + 1 < count && distance(rows_[child + 1]) > distance(rows_[child]);
            if (distance(rows_[child]) <= distance(last)) break;
            rows_[at] = rows_[child];
        }
        rows_[at] = last;
    }

    Index* rows_;
    const double *residuals_, *moves_, *weights_;
    double short_;
};

// A vector with a list of its entries that are not zero.
class Sparse {
   public:
    explicit Sparse(Index size) : values(size), places(size), size_(size) {}

    void list(double negligible) {
        count = 0;
        for (Index k = 0; k < size_; ++k) places[count] = k, count += __builtin_fabs(values[k]) > negligible;
    }

    double times(const double* other) const {
        if (8 * count > size_) return dot(values, other, size_);
        double total = 0;
        for (Index k = 0; k < count; ++k) total += values[places[k]] * other[places[k]];
        return total;
    }

    Scratch<double> values;
    Scratch<Index> places;
    Index count = 0;

   private:
    const Index size_;
};

class Simplex {
   public:
    explicit Simplex(const SimplexJob& job)
        : job_(job), rank_(job.coded + job.dense), descents_(rank_), lengths_(rank_), leans_(rank_), step_(rank_),
          entering_(rank_), change_(rank_), table_(job.coded + 1), moves_(job.rows), crossed_(job.rows),
          starts_(job.coded + 3), cells_(job.terms * job.rows) {
        for (Index j = 0; j < rank_; ++j) measure(j);
        const Index cells = job.terms * job.rows;
        for (Index cell = 0; cell < cells; ++cell) ++starts_[job.codes[cell] + 3];
        for (Index c = 2; c < job.coded + 3; ++c) starts_[c] += starts_[c - 1];
        for (Index cell = 0; cell < cells; ++cell) cells_[starts_[job.codes[cell] + 2]++] = cell;
    }

    Index run() {
        for (Index steps = 0; steps < job_.most_steps; ++steps) {
            const auto [edge, sign] = choose();
            if (edge < 0) return steps;
            const double need = -slope(edge, sign) - noise(edge);
            if (pivot(edge, sign, need)) continue;
            if (need > 1e4 * noise(edge) || weight(edge) > 0) return -1;
            job_.stuck[edge] = !pivot(edge, -sign, 0);
        }
        return job_.most_steps;
    }

   private:
    struct Direction {
        Index edge;
        int sign;
    };

    double* edge_of(Index j) const { return job_.edges + j * rank_; }
    double weight(Index j) const { return job_.members[j] < 0 ? 0 : job_.weights[job_.members[j]]; }
    double noise(Index j) const { return job_.noise * lengths_[j]; }
    double slope(Index j, int sign) const {
        return weight(j) * (sign > 0 ? 1 - job_.level : job_.level) - sign * descents_[j];
    }

    void measure(Index j) {
        const double* edge = edge_of(j);
        descents_[j] = dot(edge, job_.descent, rank_), leans_[j] = dot(edge, job_.lean, rank_);
        lengths_[j] = __builtin_sqrt(dot(edge, edge, rank_));
    }

    // Of the edges that are not stuck, the one with the least merit below a bound; or edge -1.
    template <class Merit> Direction best(double bound, Merit merit) const {
        Direction found{-1, 0};
        for (int sign = 1; sign >= -1; sign -= 2)
            for (Index j = 0; j < rank_; ++j)
                if (const double own = merit(j, sign); own < bound && !job_.stuck[j]) bound = own, found = {j, sign};
        return found;
    }

    // Members of no weight leave first. Then the steepest edge is taken, and last any that is flat but leans.
    Direction choose() {
        // In these units a slope of 1 is the most that rounding could make.
        auto steepness = [&](Index j, int sign) { return slope(j, sign) / noise(j); };
        Direction found = best(infinity, [&](Index j, int sign) { return weight(j) ? infinity : steepness(j, sign); });
        if (found.edge < 0) found = best(-1, steepness);
        if (found.edge >= 0 || *job_.ties <= 0) return found;
        found = best(-1e-9, [&](Index j, int sign) { return steepness(j, sign) <= 1 ? sign * leans_[j] / lengths_[j] : 0; });
        *job_.ties -= found.edge >= 0;
        return found;
    }

    // Moves along an edge until the rows that were crossed have added `need` to the slope.
    bool pivot(Index edge, int sign, double need) {
        for (Index k = 0; k < rank_; ++k) step_.values[k] = sign * edge_of(edge)[k];
        step_.list(1e-14 * lengths_[edge]);
        Crossings nearest(crossed_, job_.residuals, moves_, job_.weights, need);
        const bool one_level = step_.count == 1 && step_.places[0] < job_.coded;
        one_level ? move_level(step_.places[0], lengths_[edge], nearest) : move_all(lengths_[edge], nearest);
        if (nearest.reach == infinity) return false;
        const Index row = crossed_[0];
        clear<double>(change_.values, rank_);
        for (Index k = 1; k < nearest.count; ++k) set_side(crossed_[k], -job_.sides[crossed_[k]]);
        if (job_.members[edge] >= 0) set_side(job_.members[edge], -sign);
        set_side(row, 0);
        job_.members[edge] = row, job_.residuals[row] = 0;
        add_scaled(job_.descent, change_.values, 1, rank_);
        exchange(edge, row);
        return true;
    }

    void consider(Index row, double length, Crossings& nearest) const {
        const double side = job_.sides[row], approach = side * moves_[row];
        if (approach > job_.floors[row] * length && side * job_.residuals[row] < nearest.reach * approach) nearest.add(row);
    }

    void move_level(Index code, double length, Crossings& nearest) {
        const Index *first = cells_ + starts_[code + 1], *last = cells_ + starts_[code + 2];
        for (const Index* cell = first; cell < last; ++cell) {
            moves_[*cell % job_.rows] = step_.values[code] * job_.scales[code] * value(*cell);
            consider(*cell % job_.rows, length, nearest);
        }
        for (const Index* cell = first; cell < last && nearest.reach < infinity; ++cell)
            job_.residuals[*cell % job_.rows] -= larger(nearest.reach, 0.0) * moves_[*cell % job_.rows];
    }

    void move_all(double length, Crossings& nearest) {
        for (Index c = 0; c < job_.coded; ++c) table_[c + 1] = step_.values[c] * job_.scales[c];
        for (Index start = 0, rows = job_.rows; start < rows; start += 4 * tile_rows) {
            const Index stop = smaller(start + 4 * tile_rows, rows);
            clear(moves_ + start, stop - start);
            for (Index t = 0; t < job_.terms; ++t)
                for (Index i = start; i < stop; ++i) moves_[i] += table_[job_.codes[t * rows + i] + 1] * value(t * rows + i);
            for (Index j = 0; j < job_.dense; ++j)
                add_scaled(moves_ + start, job_.columns + j * rows + start, step_.values[job_.coded + j], stop - start);
            for (Index i = start; i < stop; i += lanes) {
                const Vec side = load_some(job_.sides + i, stop - i, 0), approach = side * load_some(moves_ + i, stop - i, 0);
                const Vec gap = side * load_some(job_.residuals + i, stop - i, 0);
                if (any((approach > 0) & (gap < nearest.reach * approach)))
                    for (Index row = i; row < smaller(i + lanes, stop); ++row) consider(row, length, nearest);
            }
        }
        if (nearest.reach < infinity) add_scaled(job_.residuals, moves_, -larger(nearest.reach, 0.0), job_.rows);
    }

    double value(Index cell) const { return job_.values ? job_.values[cell] : 1; }

    // to += factor * z
    void add_row(double* to, Index row, double factor) const {
        for (Index cell = row; cell < job_.terms * job_.rows; cell += job_.rows)
            if (const Index code = job_.codes[cell]; code >= 0) to[code] += factor * job_.scales[code] * value(cell);
        for (Index j = 0; j < job_.dense; ++j) to[job_.coded + j] += factor * job_.columns[j * job_.rows + row];
    }

    void set_side(Index row, double side) {
        auto score = [&](double own) { return own ? own / 2 + (job_.level - 0.5) : 0; };
        add_row(change_.values, row, job_.weights[row] * (score(side) - score(job_.sides[row])));
        job_.sides[row] = side;
    }

    // Puts a row in the place of one member, and updates the inverse of the members' matrix.
    void exchange(Index edge, Index row) {
        double *z = entering_.values, *own = edge_of(edge);
        clear(z, rank_);
        add_row(z, row, 1);
        std::memcpy(job_.matrix + edge * rank_, z, rank_ * sizeof(double));
        entering_.list(0), change_.list(0);
        const double pivot = entering_.times(own), rounding = 1e-15 * __builtin_sqrt(entering_.times(z));
        for (Index k = 0; k < rank_; ++k) own[k] /= pivot;
        for (Index j = 0; j < rank_; ++j) {
            const double product = j == edge ? 0 : entering_.times(edge_of(j));
            const bool changes = __builtin_fabs(product) > rounding * lengths_[j];
            if (changes) add_scaled(edge_of(j), own, -product, rank_);
            if (changes || j == edge) measure(j);
            else descents_[j] += change_.times(edge_of(j));
        }
    }

    const SimplexJob& job_;
    const Index rank_;
    Scratch<double> descents_, lengths_, leans_;  // of each edge
    Sparse step_, entering_, change_;             // the edge taken, the new member, and the descent's change
    Scratch<double> table_, moves_;
    // `cells_` lists the places in the job's codes of each code c, from `starts_[c + 1]` on.
    Scratch<Index> crossed_, starts_, cells_;
};

Index simplex(const SimplexJob& job) { return Simplex(job).run(); }

}  // namespace
}  // namespace riskfit
