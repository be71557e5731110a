// Python bindings: check shapes, choose a build, release the interpreter lock, call a kernel.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "kernels.hpp"
#include "levels.hpp"

namespace nb = nanobind;
using namespace riskfit;
using namespace nb::literals;

namespace {

template <class T> using In = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
// An output must be the caller's own array, so every one is bound with noconvert.
template <class T> using Out = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Strided = nb::ndarray<nb::ro, nb::device::cpu>;
using StridedMatrix = nb::ndarray<const double, nb::ndim<2>, nb::device::cpu>;
using Unlocked = nb::gil_scoped_release;

void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class Array> auto* sized(const Array& array, Index size) {
    require(Index(array.size()) == size, "an array has the wrong size");
    return array.data();
}

template <class Array> auto* sized(const std::optional<Array>& array, Index size) {
    return array ? sized(*array, size) : nullptr;
}

// A double-double array holds its high parts and then its low parts.
template <class Array> Pair pair(const Array& array, Index size) {
    double* data = const_cast<double*>(sized(array, 2 * size));
    return {data, data + size};
}

struct Build {
    std::string name;
    const Kernels* kernels;
};

// The first is the default.
std::vector<Build> supported() {
    std::vector<Build> builds;
#ifdef RISKFIT_X86
    const bool fma = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef RISKFIT_EMULATE_AVX512
    const bool eight_lanes = true;
#else
    const bool eight_lanes = fma && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
#endif
    if (eight_lanes) builds.push_back({"avx512", &avx512});
    if (fma) builds.push_back({"avx2", &avx2});
#endif
    builds.push_back({"portable", &portable});
    return builds;
}

const Kernels* active = nullptr;

void use(const Build& build) { active = build.kernels; }

Type type_of(const Strided& array) {
    if (array.dtype() == nb::dtype<double>()) return Type::float64;
    if (array.dtype() == nb::dtype<float>()) return Type::float32;
    if (array.dtype() == nb::dtype<std::int64_t>()) return Type::int64;
    require(array.dtype() == nb::dtype<std::int32_t>(), "a column has an unsupported type");
    return Type::int32;
}

// Positions from `start` up to `stop`. No comparison is made, so that the loop is vectorised.
template <class T> void require_within(const T* positions, Index count, Index start, Index stop) {
    using Unsigned = std::make_unsigned_t<T>;
    Unsigned signs = 0;
    for (Index i = 0; i < count; ++i) signs |= (positions[i] - Unsigned(start)) | (Unsigned(stop - 1) - positions[i]);
    require(T(signs) >= 0, "a position is outside its array");
}

// A Block, and the arrays that it points into.
struct HeldBlock {
    using TermArrays = std::pair<In<std::int32_t>, std::optional<In<double>>>;

    HeldBlock(Index rows, std::vector<Strided> dense, std::optional<In<Index>> index,
              std::vector<TermArrays> terms, Index coded, bool expand, Strided response,
              std::optional<In<double>> weights, In<double> shift, In<double> scale, double weight_scale)
        : arrays(std::move(dense)), term_arrays(std::move(terms)), index(index), weights(weights),
          shift(shift), scale(scale) {
        const Index* picks = sized(index, rows);
        Index shortest = INT64_MAX;
        arrays.push_back(response);
        for (const Strided& array : arrays) {
            require(array.ndim() == 1 || array.ndim() == 2, "columns are vectors or matrices");
            shortest = std::min<Index>(shortest, array.shape(0));
            const Index size = array.itemsize(), count = array.ndim() == 2 ? array.shape(1) : 1;
            for (Index c = 0; c < count; ++c)
                columns.push_back({static_cast<const char*>(array.data()) + (c ? c * array.stride(1) * size : 0),
                                   array.stride(0) * size, type_of(array)});
        }
        picks ? require_within(picks, rows, 0, shortest) : require(shortest >= rows, "a column is too short");
        for (const auto& [codes, values] : term_arrays) {
            const std::int32_t* data = sized(codes, rows);
            std::int32_t most = -1;
            for (Index i = 0; i < rows; ++i) most = std::max(most, data[i]);
            require(most < coded, "a code names no column");
            term.push_back({data, sized(values, rows)});
        }
        const Index count = columns.size();
        block = {rows, picks, count - 1, columns.data(), sized(shift, count), sized(scale, count),
                 Index(term.size()), term.data(), coded, expand || !coded, sized(weights, rows), weight_scale};
        width = coded + count + 1;
    }

    Whitener whitener(const In<double>& map, const In<double>& coupling, bool exact) const {
        return {pair(map, width * width), sized(coupling, block.expand ? 0 : block.coded * block.coded), exact};
    }

    std::vector<Strided> arrays;
    std::vector<TermArrays> term_arrays;
    std::optional<In<Index>> index;
    std::optional<In<double>> weights;
    In<double> shift, scale;
    std::vector<Column> columns;
    std::vector<Term> term;
    Block block;
    Index width;
};

using Grid = std::array<double, 3>;

Histogram histogram(const Grid& grid, const std::optional<Out<std::uint32_t>>& counts,
                    const std::optional<Out<std::int32_t>>& cells, Index rows) {
    require(bool(counts) != bool(cells), "give counts or cells");
    return {grid[0], grid[1], grid[2], sized(counts, fitted_bins * residual_bins), sized(cells, rows)};
}

template <class Sums> auto numbers(const Sums& sums) {
    std::array<double, sizeof(Sums) / sizeof(double)> out;
    std::memcpy(out.data(), &sums, sizeof sums);
    return out;
}

Matrix matrix(const StridedMatrix& m) {
    return {m.data(), Index(m.shape(0)), Index(m.shape(1)), m.stride(0), m.stride(1)};
}

// The dense columns, the residuals, the weights, the distances, the observed responses and the targets.
using RowArrays = std::tuple<In<double>, In<double>, In<double>, In<double>, In<double>>;
using ShapeNumbers = std::tuple<int, double, double, double, double>;

HeldRows held_rows(const RowArrays& arrays, const In<double>& step, const ShapeNumbers& shape) {
    const auto& [dense, residuals, weights, observed, targets] = arrays;
    const auto [kind, parameter, steepness, width, least] = shape;
    require(SmoothedLoss::huber <= kind && kind <= SmoothedLoss::poisson, "no such loss");
    const Index rows = residuals.size(), columns = step.size();
    return {rows, columns, sized(dense, columns * rows), residuals.data(), sized(weights, rows),
            sized(observed, rows), sized(targets, rows), step.data(),
            {SmoothedLoss::Kind(kind), parameter, steepness, width, least}};
}

const std::uint8_t* fold_labels(const In<std::uint8_t>& labels, Index rows, Index folds) {
    const std::uint8_t* data = sized(labels, rows);
    std::uint8_t most = 0;
    for (Index i = 0; i < rows; ++i) most = std::max(most, data[i]);
    require(most < folds && folds <= 256, "a label names no fold");
    return data;
}

}  // namespace

namespace {

template <class T> std::vector<const T*> all_sized(const std::vector<In<T>>& arrays, Index size) {
    std::vector<const T*> data;
    for (const auto& array : arrays) data.push_back(sized(array, size));
    return data;
}

levels::Table table(const StridedMatrix& matrix) {
    require(matrix.size() == 0 || matrix.shape(1) == 1 || matrix.stride(1) == 1, "a table's rows are not contiguous");
    return {matrix.data(), Index(matrix.shape(0)), Index(matrix.shape(1)), Index(matrix.stride(0))};
}

template <class Array> levels::Envelope envelope(const Array& values, const In<Index>& ends) {
    const Index size = Index(ends.size()) - 1, *end = ends.data();
    require(size >= 0 && end[0] == 0, "an envelope starts at 0");
    for (Index i = 0; i < size; ++i) require(end[i] < end[i + 1] && end[i + 1] - end[i] <= i + 1, "a row does not fit");
    return {const_cast<double*>(sized(values, end[size])), end, size};
}

using Compressed = std::optional<std::pair<In<Index>, In<levels::Code>>>;

levels::Shares shares(const StridedMatrix& values, const Compressed& rows) {
    const levels::Table own = table(values);
    if (!rows) return {own, nullptr, nullptr, own.levels};
    const Index count = Index(rows->first.size()) - 1, *starts = rows->first.data();
    require(count >= 0 && starts[0] == 0 && starts[count] == own.levels && own.width == 1, "the rows do not fit");
    return {own, starts, sized(rows->second, own.levels), count};
}

void bind_levels(nb::module_& m) {
    using levels::Code, levels::Key;

    m.def("scramble", [](In<Key> bits, Out<Key> out) {
        Key* scrambled = sized(out, bits.size());
        Unlocked unlocked;
        std::transform(bits.data(), bits.data() + bits.size(), scrambled, levels::scrambled);
    }, "bits"_a, "out"_a.noconvert());

    m.def("look_up", [](Out<Code> slots, Out<Key> known, Index count, bool add, In<Key> queries, Out<Code> codes) {
        const Index room = known.size();
        const int bits = __builtin_ctzll(slots.size() | Key(1) << 32);
        require(bits > 0 && 0 <= count && count <= room && 0 < room && room < Index(1) << bits, "the table is full");
        Code *table = sized(slots, Index(1) << bits), *out = sized(codes, queries.size());
        Unlocked unlocked;
        const Index done = levels::look_up(table, bits, known.data(), count, add ? room : 0, queries.data(),
                                           queries.size(), out);
        return std::pair(done, count);
    }, "slots"_a.noconvert(), "known"_a.noconvert(), "count"_a, "add"_a, "queries"_a, "codes"_a.noconvert());

    m.def("add_rows", [](Out<double> sums, In<Code> codes, std::vector<In<double>> columns, In<double> shift,
                         std::optional<In<double>> weights) {
        require(sums.ndim() == 2 && sums.shape(1) > columns.size(), "the sums are too narrow");
        const Index rows = codes.size();
        const auto data = all_sized(columns, rows);
        const double *less = sized(shift, columns.size()), *w = sized(weights, rows);
        Unlocked unlocked;
        levels::add_rows(sums.data(), sums.shape(0), sums.shape(1), codes.data(), rows, data, less, w);
    }, "sums"_a.noconvert(), "codes"_a, "columns"_a, "shift"_a, "weights"_a.none());

    m.def("add_table", [](Out<double> sums, In<Code> codes, StridedMatrix more) {
        const levels::Table rows = table(more);
        require(sums.ndim() == 2 && Index(sums.shape(1)) == rows.width, "the sums do not fit");
        const Code* own = sized(codes, rows.levels);
        Unlocked unlocked;
        levels::add_table(sums.data(), sums.shape(0), own, rows);
    }, "sums"_a.noconvert(), "codes"_a, "more"_a);

    m.def("subtract_rows", [](std::vector<In<double>> columns, In<double> shift, std::vector<StridedMatrix> matrices,
                              std::vector<In<Code>> codes, Out<double> out) {
        require(!codes.empty() && codes.size() == matrices.size(), "each table needs its codes");
        const Index rows = codes[0].size(), width = columns.size();
        std::vector<levels::Table> tables;
        for (const auto& matrix : matrices) require(tables.emplace_back(table(matrix)).width == width, "a table does not fit");
        const auto data = all_sized(columns, rows);
        const auto own = all_sized(codes, rows);
        const double* less = sized(shift, width);
        double* values = sized(out, rows * width);
        Unlocked unlocked;
        levels::subtract_rows(data, less, tables, own, rows, values);
    }, "columns"_a, "shift"_a, "tables"_a, "codes"_a, "out"_a.noconvert());

    m.def("envelope_factor", [](Out<double> values, In<Index> ends, In<double> noise) {
        const levels::Envelope matrix = envelope(values, ends);
        const double* floor = sized(noise, matrix.size);
        Unlocked unlocked;
        levels::factor(matrix, floor);
    }, "values"_a.noconvert(), "ends"_a, "noise"_a);

    m.def("envelope_solve", [](In<double> values, In<Index> ends, Out<double> right) {
        const levels::Envelope matrix = envelope(values, ends);
        double* x = sized(right, matrix.size);
        Unlocked unlocked;
        levels::substitute(matrix, x);
    }, "values"_a, "ends"_a, "right"_a.noconvert());

    m.def("envelope_invert", [](Out<double> values, In<Index> ends) {
        const levels::Envelope matrix = envelope(values, ends);
        Unlocked unlocked;
        levels::invert(matrix);
    }, "values"_a.noconvert(), "ends"_a);

    m.def("level_forms", [](In<double> values, In<Index> ends, StridedMatrix entries, Compressed rows, Out<double> out) {
        const levels::Envelope matrix = envelope(values, ends);
        const levels::Shares own = shares(entries, rows);
        double* forms = sized(out, own.levels);
        Unlocked unlocked;
        levels::level_forms(matrix, own, forms);
    }, "values"_a, "ends"_a, "entries"_a, "rows"_a.none(), "out"_a.noconvert());

    m.def("row_forms", [](In<double> values, In<Index> ends, StridedMatrix entries, Compressed rows, In<Code> codes,
                          std::vector<In<Code>> others, Out<double> out) {
        const levels::Envelope matrix = envelope(values, ends);
        const levels::Shares own = shares(entries, rows);
        const auto marks = all_sized(others, codes.size());
        double* forms = sized(out, codes.size());
        Unlocked unlocked;
        levels::row_forms(matrix, own, codes.data(), marks, codes.size(), forms);
    }, "values"_a, "ends"_a, "entries"_a, "rows"_a.none(), "codes"_a, "others"_a, "out"_a.noconvert());
}

}  // namespace

NB_MODULE(_native, m) {
    bind_levels(m);
    use(supported().front());
    m.attr("FITTED_GRID") = nb::make_tuple(fitted_bits, fitted_octaves, fitted_first);
    m.attr("RESIDUAL_GRID") = nb::make_tuple(residual_bits, residual_octaves, residual_first);

    m.def("builds", [] {
        std::vector<std::string> names;
        for (const auto& build : supported()) names.push_back(build.name);
        return names;
    });
    m.def("use", [](const std::string& name) {
        for (const auto& build : supported())
            if (build.name == name) return use(build);
        throw std::invalid_argument("this processor cannot run that build");
    });

    nb::class_<HeldBlock>(m, "Block").def(
        nb::init<Index, std::vector<Strided>, std::optional<In<Index>>, std::vector<HeldBlock::TermArrays>,
                 Index, bool, Strided, std::optional<In<double>>, In<double>, In<double>, double>(),
        "rows"_a, "dense"_a, "index"_a.none(), "terms"_a, "coded"_a, "expand"_a, "response"_a,
        "weights"_a.none(), "shift"_a, "scale"_a, "weight_scale"_a);

    m.def("moments", [](const HeldBlock& b, bool exact, Out<double> gram, Out<double> ranges) {
        const Pair out = pair(gram, b.width * b.width), ends = pair(ranges, b.block.dense + 1);
        Unlocked unlocked;
        active->moments(b.block, exact, out, ends.hi, ends.lo);
    }, "block"_a, "exact"_a, "gram"_a.noconvert(), "ranges"_a.noconvert());

    m.def("residual_sums", [](const HeldBlock& b, In<double> map, In<double> coupling, bool exact,
                              std::array<double, 4> settings, int second_power, Grid grid,
                              std::optional<Out<std::uint32_t>> counts, std::optional<Out<std::int32_t>> cells,
                              Out<double> meat, std::optional<Out<double>> second, Out<Index> lone) {
        const Whitener whitener = b.whitener(map, coupling, exact);
        const ResidualJob job{settings[0], settings[1], settings[2], settings[3], second_power,
                              histogram(grid, counts, cells, b.block.rows), sized(meat, b.width * b.width),
                              sized(second, b.width * b.width), sized(lone, b.width)};
        Unlocked unlocked;
        return numbers(active->residual_sums(b.block, whitener, job));
    }, "block"_a, "map"_a, "coupling"_a, "exact"_a, "settings"_a, "second_power"_a, "grid"_a,
       "counts"_a.noconvert().none(), "cells"_a.noconvert().none(), "meat"_a.noconvert(),
       "second"_a.noconvert().none(), "lone"_a.noconvert());

    m.def("diagnose", [](const HeldBlock& b, In<double> map, In<double> coupling, bool exact, Out<double> out) {
        const Whitener whitener = b.whitener(map, coupling, exact);
        const Pair both = pair(out, b.block.rows);
        Unlocked unlocked;
        active->diagnose(b.block, whitener, both.hi, both.lo);
    }, "block"_a, "map"_a, "coupling"_a, "exact"_a, "out"_a.noconvert());

    m.def("whiten", [](const HeldBlock& b, In<double> map, In<double> coupling, bool exact, Out<double> out) {
        const Whitener whitener = b.whitener(map, coupling, exact);
        double* rows = sized(out, b.block.rows * b.width);
        Unlocked unlocked;
        active->whiten(b.block, whitener, rows);
    }, "block"_a, "map"_a, "coupling"_a, "exact"_a, "out"_a.noconvert());

    m.def("combine", [](const HeldBlock& b, In<double> coefficients, bool exact, Out<double> out) {
        const Pair factors = pair(coefficients, b.width);
        double* values = sized(out, b.block.rows);
        Unlocked unlocked;
        active->combine(b.block, factors, exact, values);
    }, "block"_a, "coefficients"_a, "exact"_a, "out"_a.noconvert());

    m.def("tally", [](In<double> losses, std::optional<In<double>> weights, double unit) {
        const double* w = sized(weights, losses.size());
        Unlocked unlocked;
        return numbers(active->tally(losses.data(), w, losses.size(), unit));
    }, "losses"_a, "weights"_a.none(), "unit"_a);

    m.def("bin", [](In<double> fitted, In<double> residual, Grid grid,
                    std::optional<Out<std::uint32_t>> counts, std::optional<Out<std::int32_t>> cells) {
        const Histogram out = histogram(grid, counts, cells, fitted.size());
        const double* residuals = sized(residual, fitted.size());
        Unlocked unlocked;
        active->bin(fitted.data(), residuals, fitted.size(), out);
    }, "fitted"_a, "residual"_a, "grid"_a, "counts"_a.noconvert().none(), "cells"_a.noconvert().none());

    m.def("exponentials", [](In<double> x, Out<double> out) {
        double* values = sized(out, x.size());
        Unlocked unlocked;
        active->exponentials(x.data(), x.size(), values);
    }, "x"_a, "out"_a.noconvert());

    m.def("logarithms", [](In<double> x, double otherwise, Out<double> out) {
        double* values = sized(out, x.size());
        Unlocked unlocked;
        active->logarithms(x.data(), x.size(), otherwise, values);
    }, "x"_a, "otherwise"_a, "out"_a.noconvert());

    m.def("logistic", [](In<double> linear, In<double> response, std::optional<Out<double>> losses, Out<double> slopes) {
        const Index rows = linear.size();
        const double* y = sized(response, rows);
        double* values = sized(losses, rows);
        const Pair both = pair(slopes, rows);
        Unlocked unlocked;
        active->logistic(linear.data(), y, rows, values, both.hi, both.lo);
    }, "linear"_a, "response"_a, "losses"_a.noconvert().none(), "slopes"_a.noconvert());

    m.def("add_columns", [](In<double> columns, In<double> factors, std::optional<In<double>> start, Out<double> out) {
        const Index rows = out.size(), count = factors.size();
        const Matrix all{sized(columns, count * rows), count, rows, rows, 1};
        const double* from = sized(start, rows);
        Unlocked unlocked;
        active->add_columns(all, factors.data(), from, out.data());
    }, "columns"_a, "factors"_a, "start"_a.none(), "out"_a.noconvert());

    m.def("newton_rows", [](In<double> values, In<double> slopes, In<double> curvatures, In<double> secants,
                            In<double> weights, double damping, Out<double> out) {
        const Index rows = values.size();
        const NewtonJob job{rows, values.data(), sized(slopes, rows), sized(curvatures, rows), sized(secants, rows),
                            sized(weights, rows), damping, sized(out, 2 * rows)};
        Unlocked unlocked;
        return numbers(active->newton_rows(job));
    }, "values"_a, "slopes"_a, "curvatures"_a, "secants"_a, "weights"_a, "damping"_a, "out"_a.noconvert());

    m.def("newton_pass", [](RowArrays rows, In<double> step, ShapeNumbers shape, double damping, Out<double> products) {
        const HeldRows held = held_rows(rows, step, shape);
        double* out = sized(products, (held.columns + 1) * (held.columns + 1));
        Unlocked unlocked;
        return numbers(active->newton_pass(held, damping, out));
    }, "rows"_a, "step"_a, "shape"_a, "damping"_a, "products"_a.noconvert());

    m.def("sketch", [](In<double> values, In<double> weights, double stretch, int shift, Index first, Out<double> out) {
        require(0 <= shift && shift < 64, "no such shift");
        const double* w = sized(weights, values.size());
        Unlocked unlocked;
        active->sketch(values.data(), w, values.size(), stretch, shift, first, out.size() / 2, out.data());
    }, "values"_a, "weights"_a, "stretch"_a, "shift"_a, "first"_a, "out"_a.noconvert());

    m.def("calibrate", [](In<double> places, In<double> means, In<double> response, std::optional<In<double>> weights,
                          Out<double> out) {
        const Index rows = places.size(), bins = out.size() / 5;
        require(bins > 0, "there are no bins");
        const double *mu = sized(means, rows), *y = sized(response, rows), *w = sized(weights, rows);
        Unlocked unlocked;
        active->calibrate(places.data(), mu, y, w, rows, bins, out.data());
    }, "places"_a, "means"_a, "response"_a, "weights"_a.none(), "out"_a.noconvert());

    m.def("product", [](StridedMatrix a, StridedMatrix b, Out<double> out) {
        require(a.shape(1) == b.shape(1), "the matrices do not fit");
        double* sums = sized(out, a.shape(0) * b.shape(0));
        Unlocked unlocked;
        if (out.size()) active->product(matrix(a), matrix(b), sums);
    }, "a"_a, "b"_a, "out"_a.noconvert());

    m.def("factor", [](In<double> gram, Out<double> lower, Out<double> inverse, Index columns,
                       In<double> noise, Index start, Index stop) {
        const Index size = noise.size(), area = size * size;
        require(0 <= start && stop <= size, "no such rows");
        const Pair g = pair(gram, area), l = pair(lower, area), w = pair(inverse, area);
        Unlocked unlocked;
        active->factor(g, l, w, size, columns, noise.data(), start, stop);
    }, "gram"_a, "lower"_a.noconvert(), "inverse"_a.noconvert(), "columns"_a, "noise"_a, "start"_a, "stop"_a);

    m.def("accumulate", [](Out<double> total, In<double> more) {
        const Index size = total.size() / 2;
        const Pair to = pair(total, size), from = pair(more, size);
        Unlocked unlocked;
        active->accumulate(to, from, size);
    }, "total"_a.noconvert(), "more"_a);

    m.def("leave_clusters_out", [](In<double> rows, std::optional<In<double>> weights, In<Index> bounds,
                                   double tolerance, Out<double> moves, Out<double> scores,
                                   Out<double> held_out, Out<double> lone) {
        require(rows.ndim() == 2 && bounds.size() > 0, "rows are a matrix, with bounds");
        const Index count = rows.shape(0), width = rows.shape(1) - 1, clusters = bounds.size() - 1;
        const Index* cuts = bounds.data();
        require(cuts[0] == 0 && cuts[clusters] == count && std::is_sorted(cuts, cuts + clusters + 1),
                "the bounds do not cut the rows");
        const ClusterJob job{rows.data(), sized(weights, count), width, clusters, cuts, tolerance,
                             sized(moves, clusters * width), sized(scores, clusters * width),
                             sized(held_out, count), sized(lone, width * width)};
        Unlocked unlocked;
        return active->leave_clusters_out(job);
    }, "rows"_a, "weights"_a.none(), "bounds"_a, "tolerance"_a, "moves"_a.noconvert(),
       "scores"_a.noconvert(), "held_out"_a.noconvert(), "lone"_a.noconvert());

    m.def("write_columns", [](const HeldBlock& b, Out<double> out) {
        double* columns = sized(out, b.block.rows * (b.width - (b.block.expand ? 0 : b.block.coded)));
        Unlocked unlocked;
        active->write_columns(b.block, columns);
    }, "block"_a, "out"_a.noconvert());

    m.def("whiten_columns", [](const HeldBlock& b, In<double> map, In<double> coupling, bool exact, Out<double> out) {
        const Whitener whitener = b.whitener(map, coupling, exact);
        double* columns = sized(out, b.block.rows * (b.width + 1 - (b.block.expand ? 0 : b.block.coded)));
        Unlocked unlocked;
        active->whiten_columns(b.block, whitener, columns);
    }, "block"_a, "map"_a, "coupling"_a, "exact"_a, "out"_a.noconvert());

    m.def("run_moments", [](const HeldBlock& b, In<Index> stops, Out<double> grams) {
        const Index runs = stops.size();
        require_within(stops.data(), runs, 0, b.block.rows + 1);
        double* sums = sized(grams, runs * b.width * b.width);
        Unlocked unlocked;
        active->run_moments(b.block, stops.data(), runs, sums);
    }, "block"_a, "stops"_a, "grams"_a.noconvert());

    m.def("fold_moments", [](const HeldBlock& b, In<std::uint8_t> labels, Out<double> grams) {
        const Index folds = grams.size() / (b.width * b.width);
        const std::uint8_t* own = fold_labels(labels, b.block.rows, folds);
        double* sums = sized(grams, folds * b.width * b.width);
        Unlocked unlocked;
        active->fold_moments(b.block, own, folds, sums);
    }, "block"_a, "labels"_a, "grams"_a.noconvert());

    m.def("fold_combine", [](const HeldBlock& b, In<std::uint8_t> labels, In<double> coefficients, Out<double> out) {
        const Index folds = coefficients.size() / b.width;
        const std::uint8_t* own = fold_labels(labels, b.block.rows, folds);
        const double* factors = sized(coefficients, folds * b.width);
        double* values = sized(out, b.block.rows);
        Unlocked unlocked;
        active->fold_combine(b.block, own, factors, values);
    }, "block"_a, "labels"_a, "coefficients"_a, "out"_a.noconvert());

    m.def("extremes", [](In<double> values, std::optional<In<Index>> index) {
        Unlocked unlocked;
        const Index rows = index ? index->size() : values.size();
        if (index) require_within(index->data(), rows, 0, values.size());
        const Extremes found = active->extremes(values.data(), sized(index, rows), rows);
        return std::tuple(found.low, found.high, found.gaps);
    }, "values"_a, "index"_a.none());

    m.def("splines", [](In<double> x, In<double> knots, int degree, int derivative,
                        std::optional<Out<std::int32_t>> first, std::optional<In<double>> mirrors, Out<double> out) {
        const Index rows = x.size(), count = Index(knots.size()) - degree - 1;
        require(0 <= degree && degree <= most_degrees && degree < count, "the knots do not fit the degree");
        require(out.ndim() == 2 && Index(out.shape(0)) <= count, "there are not so many splines");
        const Index kept = first ? degree + 1 : out.shape(0);
        const SplineJob job{x.data(), rows, count, kept, knots.data(), degree, derivative, sized(first, rows),
                            sized(mirrors, 2 * count), sized(out, kept * rows)};
        Unlocked unlocked;
        active->splines(job);
    }, "x"_a, "knots"_a, "degree"_a, "derivative"_a, "first"_a.noconvert().none(), "mirrors"_a.none(),
       "out"_a.noconvert());

    m.def("polynomials", [](In<double> x, std::vector<double> state, std::optional<Out<double>> out) {
        require(state.size() >= 3, "the state is too short");
        const Index rows = x.size(), degree = (state.size() - 3) / 2;
        double* values = sized(out, degree * rows);
        Unlocked unlocked;
        return numbers(active->polynomials(x.data(), rows, state.data(), degree, values));
    }, "x"_a, "state"_a, "out"_a.noconvert().none());

    m.def("simplex", [](In<std::int32_t> codes, In<double> values, In<double> scales, In<double> columns,
                        In<double> weights, In<double> floors, In<double> lean, double level, double noise,
                        Index most_steps, Out<double> residuals, Out<double> sides, Out<Index> members,
                        Out<double> matrix, Out<double> edges, Out<double> descent, Out<bool> stuck, Out<Index> ties) {
        require(codes.ndim() == 2 && columns.ndim() == 2, "codes and columns are matrices");
        const Index rows = residuals.size(), coded = scales.size(), dense = columns.shape(0), terms = codes.shape(0);
        const Index rank = coded + dense;
        const SimplexJob job{rows, coded, dense, terms, most_steps, sized(codes, terms * rows),
                             values.size() ? sized(values, terms * rows) : nullptr, scales.data(),
                             sized(columns, dense * rows), sized(weights, rows), sized(floors, rows), sized(lean, rank),
                             level, noise, residuals.data(), sized(sides, rows), sized(members, rank),
                             sized(matrix, rank * rank), sized(edges, rank * rank), sized(descent, rank),
                             sized(stuck, rank), sized(ties, 1)};
        Unlocked unlocked;
        require_within(job.codes, terms * rows, -1, coded);
        require_within(job.members, rank, -1, rows);
        return active->simplex(job);
    }, "codes"_a, "values"_a, "scales"_a, "columns"_a, "weights"_a, "floors"_a, "lean"_a, "level"_a, "noise"_a,
       "most_steps"_a, "residuals"_a.noconvert(), "sides"_a.noconvert(), "members"_a.noconvert(),
       "matrix"_a.noconvert(), "edges"_a.noconvert(), "descent"_a.noconvert(), "stuck"_a.noconvert(),
       "ties"_a.noconvert());

    m.def("dual_elastic_net", [](In<double> columns, In<double> response, In<double> absolute, In<double> square,
                                 Out<double> coefficients) {
        const Index size = coefficients.size(), rows = response.size();
        const DualJob job{size, rows, sized(columns, size * rows), response.data(), sized(absolute, size),
                          sized(square, size), coefficients.data()};
        Unlocked unlocked;
        return active->dual_elastic_net(job);
    }, "columns"_a, "response"_a, "absolute"_a, "square"_a, "coefficients"_a.noconvert());

    m.def("lasso", [](Out<double> gram, std::optional<In<double>> columns, Out<Index> slots, In<double> target,
                      In<double> centre, In<double> absolute, In<double> square, Out<double> coefficients,
                      Out<double> factor, Out<Index> active_set) {
        const Index size = target.size();
        require(size > 0, "there are no columns");
        const Index rows = columns ? columns->size() / size : 0, capacity = columns ? gram.size() / size : size;
        const Index fits = coefficients.size() / size, cells = std::max<Index>(fits, 1) * size;
        const LassoJob job{size, fits, capacity, sized(gram, capacity * size), sized(columns, size * rows), rows,
                           sized(slots, size + 1), target.data(), sized(centre, size), sized(absolute, cells),
                           sized(square, cells), sized(coefficients, cells), sized(factor, capacity * (capacity + 1) / 2),
                           sized(active_set, size + 1)};
        for (Index j = 0; j <= size; ++j)
            require(capacity > 0 && 0 <= job.slots[j] && job.slots[j] <= capacity, "a slot is outside the gram");
        require(0 <= job.active[size] && job.active[size] <= std::min(size, capacity), "the active set is too large");
        std::vector<bool> seen(size);
        for (Index i = 0; i < job.active[size]; ++i) {
            const Index j = job.active[i];
            require(0 <= j && j < size && !seen[j], "the active set names no column, or one twice");
            seen[j] = true;
        }
        Unlocked unlocked;
        return active->lasso(job);
    }, "gram"_a.noconvert(), "columns"_a.none(), "slots"_a.noconvert(), "target"_a, "centre"_a,
       "absolute"_a, "square"_a, "coefficients"_a.noconvert(), "factor"_a.noconvert(), "active"_a.noconvert());
}
