// CNN-6's convolutions for AVX-512, in mixed precision, by Winograd's F(4×4, 3×3):
//
//     Y = Aᵀ [(G W Gᵀ) ⊙ (Bᵀ X B)] A
//
// for a 6×6 patch X and its 4×4 tile Y. That takes 36 products in place of 144. The transforms are
// in single precision. The products are of 16-bit integers, which the processor multiplies two at
// a time. The rows of A, B and G are scaled so that all 36 points make good use of that range.
//
// Tensors are (images, side, side, 64), in half precision. No layer's activation is stored: a layer
// keeps its convolution z, and its reader applies relu(scale · z + shift). A pooled layer also
// keeps the z that wins each window. Work goes in blocks of 16 tiles, or 256 adjacent pixels.
// Threads take blocks as they become free, so with several the last digits of a sum can vary.

#include <immintrin.h>
#include <omp.h>

enum { CHANNELS = 64, LANES = 16, TILES = 16, POINTS = 36, BLOCK = TILES * 16 * CHANNELS };
// The spare line keeps a tile's 36 points from sharing one set of the cache.
enum { PLANE = TILES * CHANNELS + LANES, MATRIX = CHANNELS * CHANNELS };
enum { PAIRS = CHANNELS / 2, PLANE_OF_PAIRS = TILES * PAIRS + LANES };
// 64 numbers within RANGE, times a column of weights that is shorter than RANGE, fit 32 bits.
enum { RANGE = 1 << 14 };

#define INLINE static inline __attribute__((always_inline))
#define ALIGNED __attribute__((aligned(64)))
#define EACH(i, n) _Pragma("GCC unroll 36") for (int i = 0; i < (n); i++)
#define EACH_LANES(c) for (int c = 0; c < CHANNELS; c += LANES)

typedef __m512 Vec;
typedef unsigned short Half;
typedef int Pair __attribute__((may_alias)); // Two 16-bit integers.
#define AT(address) (*(Vec *)(address))
#define PAIRS_AT(address) (*(__m512i *)(address))
static const Vec ZERO = {0};
static const float TINY = 1e-20f;

typedef struct {
    Half *z;
    Half *out;             // z itself, or its pooled winners.
    Half *gradient;        // Of the loss, by scale · out + shift.
    float *scale, *shift;  // Of batch normalisation.
    float *sign;           // The scale's, which is known before the batch's variance is.
    float *slope, *offset; // The loss's gradient by z is scale · (gradient + slope · z + offset).
    long images, side;
} Layer;

INLINE Vec load(const Half *from) { return _mm512_cvtph_ps(*(const __m256i *)from); }
INLINE void store(Half *to, Vec x) { *(__m256i *)to = _mm512_cvtps_ph(x, 0); }
INLINE Vec larger_size(Vec x, Vec y) { return _mm512_range_ps(x, y, 0b1011); }

// Adding 1.5 · 2²³ rounds a number, and leaves the integer in the low bits.
INLINE __m512i round_pair(Vec first, Vec second, Vec factor) {
    __m512i low = (__m512i)(first * factor + 0x1.8p23f);
    __m512i high = (__m512i)(second * factor + 0x1.8p23f);
    __m512i upwards = _mm512_set4_epi32(0x0d0c0000, 0x09080000, 0x05040000, 0x01000000);
    return _mm512_mask_shuffle_epi8(low, 0xcccccccccccccccc, high, upwards);
}

// sums += left ⊗ right, for 4 pairs and 64. With the intrinsic, gcc 12 copies every sum each time.
INLINE void add_outer_product(__m512i sums[4][4], const Pair *left, int step, const Pair *right) {
    __m512i columns[4];
    EACH(j, 4) columns[j] = PAIRS_AT(right + j * LANES);
    EACH(i, 4) {
        __m512i row = _mm512_set1_epi32(left[i * step]);
        EACH(j, 4) asm("vpdpwssds %2, %1, %0" : "+v"(sums[i][j]) : "v"(row), "v"(columns[j]));
    }
}

typedef struct { long pixel; int top, left; } Tile;

INLINE Tile locate(long block, int t, int side) {
    int shift = __builtin_ctz(side / 4), last = side / 4 - 1;
    long index = block * TILES + t;
    int left = index & last, top = index >> shift & last;
    return (Tile){((index >> shift) * 4 * side + left * 4), top * 4, left * 4};
}

INLINE void times_bt(const Vec *x, int step, Vec *y) {
    Vec p = x[4 * step] - 4 * x[2 * step], q = x[3 * step] - 4 * x[step];
    Vec r = x[4 * step] - x[2 * step], s = x[3 * step] - x[step], twice_r = r + r;
    y[0] = 4 * (x[0] - x[2 * step]) + r;
    y[1] = p + q;
    y[2] = p - q;
    y[3] = twice_r + 4 * s;
    y[4] = twice_r - 4 * s;
    y[5] = x[5 * step] - x[3 * step] - 4 * s;
}

INLINE void times_at(const Vec *x, int step, Vec *y) {
    Vec p = x[step] + x[2 * step], q = x[step] - x[2 * step];
    Vec r = x[3 * step] + x[4 * step], s = x[3 * step] - x[4 * step];
    y[0] = x[0] + p + 0.5f * r;
    y[1] = q + s;
    y[2] = p + 2 * r;
    y[3] = q + 4 * (s + x[5 * step]);
}

// A x, but for the factors in `_A_FACTORS` of trunk.py. No result is over 4 times the largest x.
INLINE void times_a(const Vec *x, int step, Vec *y) {
    Vec p = x[0] + x[2 * step], q = x[step] + x[3 * step];
    Vec r = 0.25f * x[0] + x[2 * step], s = 0.25f * x[step] + x[3 * step];
    y[0] = x[0];
    y[1] = p + q;
    y[2] = p - q;
    y[3] = r + 2 * s;
    y[4] = r - 2 * s;
    y[5] = x[3 * step];
}

// Bᵀ X B for the lanes of a tile's zero-padded patch, after the activation of `layer`, if there is
// one. Returns the largest size in each lane.
INLINE Vec transform_patch(const Half *from, const Layer *layer, int side, Tile tile, int c,
                           Vec points[POINTS]) {
    Vec scale = layer ? AT(layer->scale + c) : ZERO, shift = layer ? AT(layer->shift + c) : ZERO;
    int above = tile.top > 0, below = tile.top + 4 < side;
    int before = tile.left > 0, after = tile.left + 4 < side;
    // In place of the padding, the edge is read and then masked.
    int rows[6] = {-above, 0, 1, 2, 3, 3 + below}, columns[6] = {-before, 0, 1, 2, 3, 3 + after};
    __mmask16 has_row[6] = {-above, -1, -1, -1, -1, -below};
    __mmask16 has_column[6] = {-before, -1, -1, -1, -1, -after};
    Vec line[6], half[6][6], largest[2] = {0};
    EACH(i, 6) {
        const Half *row = from + (tile.pixel + rows[i] * side) * CHANNELS + c;
        EACH(j, 6) {
            Vec x = load(row + columns[j] * CHANNELS);
            __mmask16 inside = has_row[i] & has_column[j];
            line[j] = layer ? _mm512_maskz_max_ps(inside, x * scale + shift, ZERO)
                            : _mm512_maskz_mov_ps(inside, x);
        }
        times_bt(line, 1, half[i]);
    }
    EACH(j, 6) {
        times_bt(&half[0][j], 6, line);
        EACH(i, 6) largest[i % 2] = larger_size(largest[i % 2], points[i * 6 + j] = line[i]);
    }
    return larger_size(largest[0], largest[1]);
}

// Transforms a block's patches, and rounds each to multiples of its own unit. Channel c is paired
// with c + 32. `largest`, if there is one, keeps each channel's largest point.
INLINE void round_patches(const Half *from, const Layer *layer, int side, long block, Pair *planes,
                          float units[TILES], float *largest) {
    for (int t = 0; t < TILES; t++) {
        Vec points[4][POINTS], peak = ZERO + TINY;
        Tile tile = locate(block, t, side);
        EACH_LANES(c) {
            Vec found = transform_patch(from, layer, side, tile, c, points[c / LANES]);
            peak = _mm512_max_ps(peak, found);
            if (largest) AT(largest + c) = _mm512_max_ps(AT(largest + c), found);
        }
        units[t] = _mm512_reduce_max_ps(peak) / RANGE;
        Vec factor = ZERO + 1 / units[t];
        for (int p = 0; p < POINTS; p++) EACH(k, 2)
            PAIRS_AT(planes + p * PLANE_OF_PAIRS + t * PAIRS + k * LANES) =
                round_pair(points[k][p], points[k + 2][p], factor);
    }
}

// Aᵀ M A for one tile's lanes, where M is in multiples of `unit`.
INLINE void transform_back(const float *planes, Vec unit, Vec tile[4][4]) {
    Vec half[6][4];
    EACH(j, 6) times_at((const Vec *)(planes + j * PLANE), 6 * PLANE / LANES, half[j]);
    EACH(i, 4) times_at(&half[0][i], 4, tile[i]);
    EACH(i, 4) EACH(j, 4) tile[i][j] *= unit;
}

// The products hide the wait for memory: meanwhile they fetch the next part of three streams.
INLINE void fetch(const Half *const *streams, int line) {
    EACH(s, 3) _mm_prefetch(streams[s] + line * 2 * LANES, _MM_HINT_T1);
}

// Each point's (16, 64) plane times its (64, 64) matrix.
INLINE void multiply(const Pair *planes, const Pair *matrices, float *products,
                     const Half *const *streams) {
    for (int call = 0; call < POINTS * 4; call++) {
        int point = call / 4, first = call % 4 * 4;
        const Pair *rows = planes + point * PLANE_OF_PAIRS + first * PAIRS;
        const Pair *matrix = matrices + point * MATRIX / 2;
        const Pair *next = matrix + MATRIX / 2 + call % 4 * MATRIX / 8;
        float *to = products + point * PLANE + first * CHANNELS;
        __m512i sums[4][4] = {0};
        for (int quarter = 0; quarter < 4; quarter++) {
            if (call < 128) fetch(streams, call * 4 + quarter);
            EACH(step, 8) {
                int k = quarter * 8 + step;
                _mm_prefetch(next + k * LANES, _MM_HINT_T0);
                if (step < 4) _mm_prefetch(to + (quarter * 4 + step) * LANES, _MM_HINT_T0);
                if (step > 5)
                    _mm_prefetch(rows + 4 * PAIRS + (quarter * 2 + step - 5) * LANES, _MM_HINT_T0);
                add_outer_product(sums, rows + k, PAIRS, matrix + k * CHANNELS);
            }
        }
        EACH(i, 4) EACH(j, 4) AT(to + i * CHANNELS + j * LANES) = _mm512_cvtepi32_ps(sums[i][j]);
    }
}

// Adds inputsᵀ · outputs · units to each point's matrix. The planes hold 16 pairs of tiles.
INLINE void add_products(const Pair *inputs, const Pair *outputs, const float *units,
                         float *matrices, const Half *const *streams) {
    for (int call = 0; call < POINTS * 16; call++) {
        const Pair *left = inputs + call / 16 * PLANE, *right = outputs + call / 16 * PLANE;
        float *rows = matrices + call * 4 * CHANNELS;
        int first = call % 16 * 4;
        __m512i sums[4][4] = {0};
        for (int half = 0; half < 2; half++) {
            if (call < 512) fetch(streams, call * 2 + half);
            EACH(step, 8) {
                int t = half * 8 + step;
                _mm_prefetch(rows + 4 * CHANNELS + t * LANES, _MM_HINT_T0);
                const Pair *next = (half ? left : right) + PLANE + (first + step) * LANES;
                if (step < 4) _mm_prefetch(next, _MM_HINT_T0);
                add_outer_product(sums, left + t * CHANNELS + first, 1, right + t * CHANNELS);
            }
        }
        EACH(i, 4) EACH(j, 4)
            AT(rows + i * CHANNELS + j * LANES) +=
                _mm512_cvtepi32_ps(sums[i][j]) * AT(units + j * LANES);
    }
}

// Sums over a whole batch need double precision. `totals` is (threads, 2, 64).
INLINE void add_up(const float sums[2][CHANNELS], double *totals) {
    totals += omp_get_thread_num() * 2 * CHANNELS;
    for (int i = 0; i < 2; i++)
        for (int c = 0; c < CHANNELS; c++) totals[i * CHANNELS + c] += sums[i][c];
}

INLINE long blocks(const Layer *layer) { return layer->images * layer->side * layer->side / 256; }

INLINE long pooled_at(Tile tile, int side, int i, int j) {
    return ((tile.pixel - tile.left) / 4 + tile.left / 2 + i * side / 2 + j) * CHANNELS;
}

// The largest of sign · z in one of a tile's four windows.
INLINE Vec window_max(const Vec z[4][4], int i, int j, Vec sign) {
    Vec best = sign * z[2 * i][2 * j];
    EACH(k, 4) if (k) best = _mm512_max_ps(best, sign * z[2 * i + k / 2][2 * j + k % 2]);
    return best;
}

INLINE const Half *block_of(const Layer *layer, const Half *tensor, long block) {
    return tensor + block * (layer->out == layer->z ? BLOCK : BLOCK / 4);
}

static __thread Pair rounded[2][POINTS * PLANE] ALIGNED;
static __thread float products[POINTS * PLANE] ALIGNED;

// G W Gᵀ, as (36, 32, 64) pairs in multiples of one unit for each column. `taps` is (3, 3, 64, 64).
void round_weights(const float *taps, Pair *matrices, float *units) {
    static const float g[6][3] = {{1. / 4, 0, 0},           {-1. / 6, -1. / 6, -1. / 6},
                                  {-1. / 6, 1. / 6, -1. / 6}, {1. / 24, 1. / 12, 1. / 6},
                                  {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1. / 4}};
    EACH_LANES(c) {
        Vec squares[POINTS] = {0}, longest = ZERO + TINY;
        for (int k = 0; k < CHANNELS; k++) EACH(i, 6) {
            Vec half[3] = {0};
            EACH(x, 3) EACH(y, 3)
                half[x] += g[i][y] * AT(taps + (y * 3 + x) * MATRIX + k * CHANNELS + c);
            EACH(j, 6) {
                Vec point = g[j][0] * half[0] + g[j][1] * half[1] + g[j][2] * half[2];
                AT(products + (i * 6 + j) * PLANE + k * LANES) = point;
                squares[i * 6 + j] += point * point;
            }
        }
        EACH(p, POINTS) longest = _mm512_max_ps(longest, squares[p]);
        AT(units + c) = _mm512_sqrt_ps(longest) / (float)(RANGE - 8);
        Vec factor = 1 / AT(units + c);
        for (int p = 0; p < POINTS; p++) for (int k = 0; k < PAIRS; k++) {
            const float *from = products + p * PLANE + k * LANES;
            PAIRS_AT(matrices + p * MATRIX / 2 + k * CHANNELS + c) =
                round_pair(AT(from), AT(from + PAIRS * LANES), factor);
        }
    }
}

// Fills z and out, adds Σ z and Σ z² to `totals`, and keeps each input channel's largest point in
// (threads, 64). `matrices` and `units` are from `round_weights`, for (in, out) taps.
void convolve(const Layer *before, const Layer *layer, const Pair *matrices, const float *units,
              double *totals, float *largest) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 33)
    for (long block = 0; block < blocks(layer); block++) {
        float sums[2][CHANNELS] ALIGNED = {0}, tile_units[TILES], *mine = products;
        const Half *streams[] = {before->out + (block + 1) * BLOCK + side * CHANNELS,
                                 layer->z + block * BLOCK, block_of(layer, layer->out, block)};
        round_patches(before->out, before, side, block, rounded[0], tile_units,
                      largest + omp_get_thread_num() * CHANNELS);
        multiply(rounded[0], matrices, mine, streams);
        for (int t = 0; t < TILES; t++) EACH_LANES(c) {
            Tile tile = locate(block, t, side);
            Vec z[4][4], sum = ZERO, squares = ZERO, sign = AT(layer->sign + c);
            transform_back(mine + t * CHANNELS + c, tile_units[t] * AT(units + c), z);
            Half *to = layer->z + tile.pixel * CHANNELS + c;
            EACH(i, 4) EACH(j, 4) {
                store(to + (i * side + j) * CHANNELS, z[i][j]);
                sum += z[i][j];
                squares += z[i][j] * z[i][j];
            }
            AT(sums[0] + c) += sum;
            AT(sums[1] + c) += squares;
            if (layer->out == layer->z) continue;
            EACH(i, 2) EACH(j, 2) store(layer->out + pooled_at(tile, side, i, j) + c,
                                        sign * window_max(z, i, j, sign));
        }
        add_up(sums, totals);
    }
}

// Replaces the z of a tile's lanes by gradient + slope · z + offset. Returns the largest sizes.
INLINE Vec differentiate_tile(const Layer *layer, int side, Tile tile, int c) {
    Vec z[4][4], by_z[4][4], largest[2] = {0}, sign = AT(layer->sign + c);
    long first = tile.pixel * CHANNELS + c;
    Half *to = layer->z + first;
    EACH(i, 4) EACH(j, 4) {
        z[i][j] = load(to + (i * side + j) * CHANNELS);
        by_z[i][j] = AT(layer->slope + c) * z[i][j] + AT(layer->offset + c);
    }
    if (layer->out == layer->z) {
        EACH(i, 4) EACH(j, 4)
            by_z[i][j] += load(layer->gradient + first + (i * side + j) * CHANNELS);
    } else EACH(i, 2) EACH(j, 2) {
        Vec passed = load(layer->gradient + pooled_at(tile, side, i, j) + c);
        Vec best = window_max(z, i, j, sign);
        __mmask16 open = -1; // Of equal values, only the first wins.
        EACH(k, 4) {
            Vec *each = &by_z[2 * i + k / 2][2 * j + k % 2];
            Vec value = sign * z[2 * i + k / 2][2 * j + k % 2];
            __mmask16 wins = _mm512_mask_cmpeq_ps_mask(open, value, best);
            *each = _mm512_mask_add_ps(*each, wins, *each, passed);
            open &= ~wins;
        }
    }
    EACH(i, 4) EACH(j, 4) {
        store(to + (i * side + j) * CHANNELS, by_z[i][j]);
        largest[j % 2] = larger_size(largest[j % 2], by_z[i][j]);
    }
    return larger_size(largest[0], largest[1]);
}

// A Y Aᵀ for a tile's lanes.
INLINE void transform_tile(const Half *from, int side, Vec points[POINTS]) {
    Vec line[6], half[4][6];
    EACH(i, 4) {
        EACH(j, 4) line[j] = load(from + (i * side + j) * CHANNELS);
        times_a(line, 1, half[i]);
    }
    EACH(j, 6) {
        times_a(&half[0][j], 6, line);
        EACH(i, 6) points[i * 6 + j] = line[i];
    }
}

INLINE void round_pair_of_tiles(const Vec points[2][POINTS], Vec factor, Pair *to) {
    EACH(p, POINTS) PAIRS_AT(to + p * PLANE) = round_pair(points[0][p], points[1][p], factor);
}

// Replaces z by the loss's gradient by z, over `scale`, and adds that by G W Gᵀ to
// (threads, 36, in, out), in multiples of `input_units`. Two blocks go together, and tile t of one
// is paired with tile t of the other. A sum saturates if the mean of its 32 products is over a
// quarter of their bound, which takes a gradient that is all but constant.
void weight_gradient(const Layer *before, const Layer *layer, const float *input_units,
                     float *matrices) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 66)
    for (long block = 0; block < blocks(layer); block += 2) {
        Pair *inputs = rounded[0], *outputs = rounded[1];
        float units[CHANNELS] ALIGNED = {0}, factors[2][CHANNELS] ALIGNED;
        const Half *streams[] = {before->out + (block + 2) * BLOCK + side * CHANNELS,
                                 layer->z + (block + 2) * BLOCK,
                                 block_of(layer, layer->gradient, block + 2)};
        for (int t = 0; t < 2 * TILES; t++) EACH_LANES(c) {
            Vec largest = differentiate_tile(layer, side, locate(block, t, side), c);
            AT(units + c) = _mm512_max_ps(AT(units + c), largest * (16.f / RANGE) + TINY);
        }
        EACH_LANES(c) {
            AT(factors[0] + c) = 1 / AT(input_units + c);
            AT(factors[1] + c) = 1 / AT(units + c);
        }
        for (int t = 0; t < TILES; t++) EACH_LANES(c) {
            Vec points[2][POINTS];
            Tile tiles[] = {locate(block, t, side), locate(block + 1, t, side)};
            for (int k = 0; k < 2; k++)
                transform_patch(before->out, before, side, tiles[k], c, points[k]);
            round_pair_of_tiles(points, AT(factors[0] + c), inputs + t * CHANNELS + c);
            for (int k = 0; k < 2; k++)
                transform_tile(layer->z + tiles[k].pixel * CHANNELS + c, side, points[k]);
            round_pair_of_tiles(points, AT(factors[1] + c), outputs + t * CHANNELS + c);
        }
        float *mine = matrices + omp_get_thread_num() * POINTS * MATRIX;
        add_products(inputs, outputs, units, mine, streams);
    }
}

// After `weight_gradient`, fills the gradient g of the layer before, and adds Σ g and Σ g · out to
// `totals`. `matrices` and `units` are for the flipped taps times `scale`, as (out, in).
void input_gradient(const Layer *before, const Layer *layer, const Pair *matrices,
                    const float *units, double *totals) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 33)
    for (long block = 0; block < blocks(layer); block++) {
        float sums[2][CHANNELS] ALIGNED = {0}, tile_units[TILES], *mine = products;
        const Half *streams[] = {layer->z + (block + 1) * BLOCK + side * CHANNELS,
                                 before->out + block * BLOCK, before->gradient + block * BLOCK};
        round_patches(layer->z, NULL, side, block, rounded[0], tile_units, NULL);
        multiply(rounded[0], matrices, mine, streams);
        for (int t = 0; t < TILES; t++) EACH_LANES(c) {
            long first = locate(block, t, side).pixel * CHANNELS + c;
            const Half *from = before->out + first;
            Half *to = before->gradient + first;
            Vec tile[4][4], sum = ZERO, by_out = ZERO;
            Vec scale = AT(before->scale + c), shift = AT(before->shift + c);
            transform_back(mine + t * CHANNELS + c, tile_units[t] * AT(units + c), tile);
            EACH(i, 4) EACH(j, 4) {
                Vec out = load(from + (i * side + j) * CHANNELS);
                __mmask16 is_active = _mm512_cmplt_ps_mask(ZERO, out * scale + shift);
                Vec gradient = _mm512_maskz_mov_ps(is_active, tile[i][j]);
                store(to + (i * side + j) * CHANNELS, gradient);
                sum += gradient;
                by_out += gradient * out;
            }
            AT(sums[0] + c) += sum;
            AT(sums[1] + c) += by_out;
        }
        add_up(sums, totals);
    }
}

// The first layer has three inputs, too few to repay a transform. `pixels` is padded, as
// (images, 34, 34, 3), and `weight` is (3, 3, 3, 64).
enum { SIDE = 32, PADDED_ROW = (SIDE + 2) * 3, AHEAD = 2 * SIDE * CHANNELS };

void convolve_pixels(const float *pixels, const Layer *layer, const float *weight, double *totals) {
#pragma omp parallel for schedule(dynamic, 4 * SIDE)
    for (long row = 0; row < layer->images * SIDE; row++) {
        const float *corner = pixels + (row + row / SIDE * 2) * PADDED_ROW;
        float sums[2][CHANNELS] ALIGNED = {0};
        for (int left = 0; left < SIDE; left += 4) {
            Half *to = layer->z + (row * SIDE + left) * CHANNELS;
            Vec z[4][4] = {0};
            EACH(y, 3) EACH(k, 9) {
                if (y * 9 + k < 8) _mm_prefetch(to + AHEAD + (y * 9 + k) * 2 * LANES, _MM_HINT_T1);
                EACH(i, 4) EACH(j, 4)
                    z[i][j] += corner[y * PADDED_ROW + (left + i) * 3 + k] *
                               AT(weight + (y * 9 + k) * CHANNELS + j * LANES);
            }
            EACH(i, 4) EACH(j, 4) {
                store(to + i * CHANNELS + j * LANES, z[i][j]);
                AT(sums[0] + j * LANES) += z[i][j];
                AT(sums[1] + j * LANES) += z[i][j] * z[i][j];
            }
        }
        add_up(sums, totals);
    }
}

// Adds the gradient by the weight, over `scale`, to (threads, 3, 3, 3, 64).
void pixel_weight_gradient(const float *pixels, const Layer *layer, float *weight) {
#pragma omp parallel for schedule(dynamic, 4 * SIDE)
    for (long row = 0; row < layer->images * SIDE; row++) {
        const float *corner = pixels + (row + row / SIDE * 2) * PADDED_ROW;
        const Half *z = layer->z + row * SIDE * CHANNELS;
        const Half *gradient = layer->gradient + row * SIDE * CHANNELS;
        float *mine = weight + omp_get_thread_num() * 27 * CHANNELS;
        for (int c = 0; c < CHANNELS; c += LANES) {
            Vec sums[3][9] = {0};
            for (int x = 0; x < SIDE; x++) {
                int at = x * CHANNELS + c, ahead = AHEAD + c * SIDE + x * LANES;
                _mm_prefetch(z + ahead, _MM_HINT_T1);
                _mm_prefetch(gradient + ahead, _MM_HINT_T1);
                Vec by_z = load(gradient + at) + AT(layer->slope + c) * load(z + at) +
                           AT(layer->offset + c);
                EACH(y, 3) EACH(k, 9) sums[y][k] += corner[y * PADDED_ROW + x * 3 + k] * by_z;
            }
            EACH(y, 3) EACH(k, 9) AT(mine + (y * 9 + k) * CHANNELS + c) += sums[y][k];
        }
    }
}
