// What the kernels take and give. One source is built for each instruction set behind this table.
#pragma once
#include <cstdint>

namespace riskfit {

using Index = std::int64_t;

enum class Type { float64, float32, int64, int32 };

// A column read in place. The stride is in bytes and may be negative or zero.
struct Column {
    const char* data;
    Index stride;
    Type type;
};

// Design columns of which each row has at most one non-zero: the one that its code names, or none
// for a negative code. Without values the non-zero is 1.
struct Term {
    const std::int32_t* codes;
    const double* values;
};

// Rows of a design. Every matrix here orders its columns as: the `coded` columns that terms name,
// a column of ones, the dense columns, the response. A dense column and the response are read as
// (value - shift) * scale. Weights are multiplied by `weight_scale`.
struct Block {
    Index rows;
    const Index* index;     // which rows of the dense columns to read; null for all, in order
    Index dense;
    const Column* columns;  // the dense columns, then the response
    const double* shift;
    const double* scale;
    Index terms;
    const Term* term;
    Index coded;
    bool expand;            // write the coded columns out in full rather than scatter them
    const double* weights;  // null for equal weights
    double weight_scale;
};

// A double-double matrix in row-major order. Where `exact` is false a kernel may ignore `lo`.
struct Pair {
    double* hi;
    double* lo;
};

// A lower-triangular map from a row to orthonormal coordinates and, last, its residual.
struct Whitener {
    Pair map;
    const double* coupling;  // the inverse of the coded columns' cross-products
    bool exact;
};

struct Matrix {
    const double* data;
    Index rows, columns, row_stride, column_stride;  // strides in elements
};

constexpr int largest_kept = 21;

// Sums of w^a u^b for u = loss / unit - 1, and the largest weighted losses.
struct Tally {
    double count, w, wu, w2, w2u, w2u2, w3, w3u, w3u2, w3u3;
    double largest[largest_kept];
};

// The two-way histogram's cells are logarithmic on both axes, cut by the bits of a float64.
constexpr int fitted_bits = 3, fitted_octaves = 8, fitted_first = -3;
constexpr int residual_bits = 5, residual_octaves = 32, residual_first = -20;
constexpr Index fitted_bins = 2 * (fitted_octaves << fitted_bits);
constexpr Index residual_bins = 2 * (residual_octaves << residual_bits);

// Each row either adds to `counts` or has its cell written to `cells` (-1 for none).
struct Histogram {
    double centre, spread, residual_unit;
    std::uint32_t* counts;
    std::int32_t* cells;
};

struct ResidualJob {
    double mean, total_weight;  // of the response, in the block's units
    double unit;                // about the mean squared residual
    double tolerance;           // a leverage this close to 1 is 1
    int second_power;           // `second` divides each score by (1 - leverage)^(power / 2)
    Histogram histogram;
    double* meat;               // HC3, with coded columns as they are and dense ones whitened
    double* second;             // null where no other covariance is wanted
    Index* lone;                // receives the rows of leverage 1, up to one for each column
};

struct ResidualSums {
    Tally tally;
    double squares, deviations, baseline, regret, regret_squares, reach, lone;
    // Of u = e sqrt(w): its sum, the sum and sum of squares of neighbours' products, and its ends.
    double total, neighbours, neighbour_squares, first, last;
};

// Whitened rows (the residual last), sorted so that cluster g is rows bounds[g] to bounds[g + 1].
struct ClusterJob {
    const double* rows;
    const double* weights;
    Index width, clusters;
    const Index* bounds;
    double tolerance;
    double* moves;     // clusters x width: the change in coefficients without the cluster
    double* scores;    // clusters x width
    double* held_out;  // a residual for each row; NaN where the other clusters cannot predict it
    double* lone;      // receives up to `width` directions that one cluster alone determines
};

// Minimise d'Gd/2 - target'd + sum (absolute |b| + square b^2 / 2), where d = b - centre. G has a
// diagonal of ones, or of zeros for a column that is all zero. Each column has its own strengths.
// They have a row for each of the `fits`, as the coefficients do, and each fit starts from the last.
struct LassoJob {
    Index size, fits;
    Index capacity;         // the rows of `gram`, and the most columns that may be active
    double* gram;           // G or, given `columns`, room for the rows of G that are in use
    const double* columns;  // size x rows, or null
    Index rows;
    Index* slots;           // given `columns`, 1 + each one's row in `gram`; entry `size` counts them
    const double *target, *centre, *absolute, *square;
    double* coefficients;   // where to start, and the result
    double* factor;         // a packed Cholesky factor, which a call with the same `square` may reuse
    Index* active;          // its columns, and in entry `size` how many
};

// The same problem with no centre, for G = columns columns' and target = columns response.
// Every square is positive.
struct DualJob {
    Index size, rows;
    const double *columns, *response, *absolute, *square;
    double* coefficients;  // where to start, and the result
};

// The least and the greatest of the values that are not NaN, and whether any is NaN.
struct Extremes {
    double low, high;
    bool gaps;
};

constexpr int most_degrees = 20;

// B-splines or a derivative of theirs. Beyond the ends, the outermost polynomial pieces go on.
struct SplineJob {
    const double* x;
    Index rows, splines, kept;
    const double* knots;  // splines + degree + 1 of them, with each end degree + 1 times
    int degree, derivative;
    std::int32_t* first;  // receives each row's first spline that may not be zero; or null
    // For natural splines, which are straight beyond the ends: two reflections of the splines. Or null.
    const double* mirrors;
    double* out;          // kept x rows: the last splines or, with `first`, those from there on
};

// Sums of p^2 and p^2 t, for the polynomial p of the highest degree.
struct PolynomialSums {
    double norm, moment;
};

// Steps from vertex to vertex of a quantile regression, on rows whose coordinates z are the coded
// columns times their `scales`, and then the dense columns.
struct SimplexJob {
    Index rows, coded, dense, terms, most_steps;
    const std::int32_t* codes;  // terms x rows
    const double* values;       // the same, or null for ones
    const double* scales;
    const double* columns;      // dense x rows
    const double* weights;
    const double* floors;       // a row moves along an edge of length 1 only if by more than this
    const double* lean;         // of several minima, that with the least product with this is wanted
    double level, noise;        // rounding may give an edge of length 1 a slope of `noise`
    // The rest are changed. A member's side is 0, and another row's the sign of its residual.
    double *residuals, *sides;
    Index* members;             // the rows that the fit passes through; -1 is a coordinate
    double *matrix, *edges;     // the members' z, and the transposed inverse of that matrix
    double* descent;            // the negative gradient of the other rows' loss
    bool* stuck;                // edges along which no row moves
    Index* ties;                // how many more flat edges may be taken
};

// Each row's loss and its derivatives. `out` receives the weights, and then the response, whose
// least-squares fit is Newton's step with the curvatures + damping * secants.
struct NewtonJob {
    Index rows;
    const double *values, *slopes, *curvatures, *secants, *weights;
    double damping;
    double* out;
};

struct NewtonSums {
    double loss, curvature, curvature_squares, slope_squares;
};

// A loss, or a smooth stand-in for one. `parameter` is Huber's delta or the quantile's level.
struct SmoothedLoss {
    enum Kind { huber, pinball, logistic, poisson } kind;
    double parameter, steepness, width, least_curvature;
};

// Scaled rows, stored by column. Their residuals fall by the columns times a `step`.
struct HeldRows {
    Index rows, columns;
    const double *dense, *residuals, *weights, *observed, *targets, *step;
    SmoothedLoss shape;
};

struct Kernels {
    void (*exponentials)(const double* x, Index rows, double* out);
    void (*logarithms)(const double* x, Index rows, double otherwise, double* out);
    void (*logistic)(const double* linear, const double* response, Index rows, double* losses, double* slopes,
                     double* curvatures);
    void (*add_columns)(const Matrix& columns, const double* factors, const double* start, double* out);
    NewtonSums (*newton_rows)(const NewtonJob&);
    void (*sketch)(const double* values, const double* weights, Index rows, double stretch, int shift,
                   Index first, Index bins, double* out);
    void (*calibrate)(const double* places, const double* means, const double* response, const double* weights,
                      Index rows, Index bins, double* out);
    NewtonSums (*newton_pass)(const HeldRows&, double damping, double* products);
    void (*moments)(const Block&, bool exact, Pair gram, double* low, double* high);
    ResidualSums (*residual_sums)(const Block&, const Whitener&, const ResidualJob&);
    void (*diagnose)(const Block&, const Whitener&, double* residual, double* leverage);
    void (*whiten)(const Block&, const Whitener&, double* rows);
    void (*combine)(const Block&, Pair coefficients, bool exact, double* out);
    Tally (*tally)(const double* losses, const double* weights, Index rows, double unit);
    void (*bin)(const double* fitted, const double* residual, Index rows, const Histogram&);
    void (*product)(const Matrix& a, const Matrix& b, double* out);
    void (*factor)(Pair gram, Pair lower, Pair inverse, Index size, Index columns,
                   const double* noise, Index start, Index stop);
    void (*accumulate)(Pair total, Pair more, Index size);
    Index (*leave_clusters_out)(const ClusterJob&);
    void (*write_columns)(const Block&, double* columns);
    void (*whiten_columns)(const Block&, const Whitener&, double* columns);
    Index (*lasso)(const LassoJob&);
    bool (*dual_elastic_net)(const DualJob&);
    void (*run_moments)(const Block&, const Index* stops, Index runs, double* grams);
    void (*fold_moments)(const Block&, const std::uint8_t* labels, Index folds, double* grams);
    void (*fold_combine)(const Block&, const std::uint8_t* labels, const double* coefficients, double* out);
    Extremes (*extremes)(const double* values, const Index* index, Index rows);
    void (*splines)(const SplineJob&);
    // Writes degree x rows values or, where `out` is null, gives the sums.
    PolynomialSums (*polynomials)(const double* x, Index rows, const double* state, Index degree, double* out);
    // The steps taken, which are fewer than the most at a minimum; or -1 if there is no minimum.
    Index (*simplex)(const SimplexJob&);
};

extern const Kernels portable, avx2, avx512;

}  // namespace riskfit
