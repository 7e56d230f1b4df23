// CNN-6's convolutions for AVX-512, in single precision, by Winograd's F(4×4, 3×3):
//
//     Y = Aᵀ [(G W Gᵀ) ⊙ (Bᵀ X B)] A
//
// for a 6×6 patch X and its 4×4 tile Y. That takes 36 products in place of 144.
//
// Tensors are (images, side, side, 64). No layer's activation is stored: a layer keeps its
// convolution z, and its reader applies relu(scale · z + shift). A pooled layer also keeps the z
// that wins each window. Work goes in blocks of 16 tiles, which are 256 adjacent pixels.
// Threads take blocks as they become free, so with several the last digits of a sum can vary.

#include <immintrin.h>
#include <omp.h>

enum { CHANNELS = 64, LANES = 16, TILES = 16, POINTS = 36, BLOCK = TILES * 16 * CHANNELS };
// The spare line keeps a tile's 36 points from sharing one set of the cache.
enum { PLANE = TILES * CHANNELS + LANES, MATRIX = CHANNELS * CHANNELS };

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define EACH_TILE_AND_LANES(t, c) \
    for (int t = 0; t < TILES; t++) for (int c = 0; c < CHANNELS; c += LANES)

typedef __m512 Vec;
#define AT(address) (*(Vec *)(address))
static const Vec ZERO = {0};

typedef struct {
    float *z;
    float *out;           // z itself, or its pooled winners.
    float *gradient;      // Of the loss, by scale · out + shift.
    float *scale, *shift; // Of batch normalisation.
    float *sign;          // The scale's, which is known before the batch's variance is.
    float *slope, *offset; // The loss's gradient by z is scale · gradient + slope · z + offset.
    long images, side;
} Layer;

typedef struct { long pixel; int top, left; } Tile;

INLINE Tile locate(long block, int t, int side) {
    int shift = __builtin_ctz(side / 4), last = side / 4 - 1;
    long index = block * TILES + t;
    int left = index & last, top = index >> shift & last;
    return (Tile){((index >> shift) * 4 * side + left * 4), top * 4, left * 4};
}

INLINE void times_bt(const Vec *x, int step, Vec *y) {
    Vec p = x[4 * step] - 4 * x[2 * step], q = x[3 * step] - 4 * x[step];
    Vec r = x[4 * step] - x[2 * step], s = x[3 * step] - x[step];
    y[0] = 4 * x[0] - 4 * x[2 * step] + r;
    y[1] = p + q;
    y[2] = p - q;
    y[3] = r + 2 * s;
    y[4] = r - 2 * s;
    y[5] = x[5 * step] - x[3 * step] - 4 * s;
}

INLINE void times_at(const Vec *x, int step, Vec *y) {
    Vec p = x[step] + x[2 * step], q = x[step] - x[2 * step];
    Vec r = x[3 * step] + x[4 * step], s = x[3 * step] - x[4 * step];
    y[0] = x[0] + p + r;
    y[1] = q + 2 * s;
    y[2] = p + 4 * r;
    y[3] = q + 8 * s + x[5 * step];
}

INLINE void times_a(const Vec *x, int step, Vec *y) {
    Vec p = x[0] + x[2 * step], q = x[step] + x[3 * step];
    Vec r = x[0] + 4 * x[2 * step], s = x[step] + 4 * x[3 * step];
    y[0] = x[0];
    y[1] = p + q;
    y[2] = p - q;
    y[3] = r + 2 * s;
    y[4] = r - 2 * s;
    y[5] = x[3 * step];
}

// Bᵀ X B for a block's zero-padded patches, after the activation of `layer`, if there is one.
INLINE void transform_patches(const float *from, const Layer *layer, int side, long block,
                              float *planes) {
    EACH_TILE_AND_LANES(t, c) {
        Tile tile = locate(block, t, side);
        Vec scale = layer ? AT(layer->scale + c) : ZERO;
        Vec shift = layer ? AT(layer->shift + c) : ZERO;
        __mmask16 rows[6] = {-(tile.top > 0), -1, -1, -1, -1, -(tile.top + 4 < side)};
        __mmask16 columns[6] = {-(tile.left > 0), -1, -1, -1, -1, -(tile.left + 4 < side)};
        Vec line[6], half[6][6];
        EACH(i, 6) {
            const float *row = from + (tile.pixel + (i - 1) * side - 1) * CHANNELS + c;
            EACH(j, 6) {
                __mmask16 inside = rows[i] & columns[j];
                line[j] = _mm512_maskz_load_ps(inside, row + j * CHANNELS);
                if (layer) line[j] = _mm512_maskz_max_ps(inside, line[j] * scale + shift, ZERO);
            }
            times_bt(line, 1, half[i]);
        }
        EACH(j, 6) {
            times_bt(&half[0][j], 6, line);
            EACH(i, 6) AT(planes + (i * 6 + j) * PLANE + t * CHANNELS + c) = line[i];
        }
    }
}

// Aᵀ M A for one tile's lanes.
INLINE void transform_back(const float *planes, Vec tile[4][4]) {
    Vec half[6][4];
    EACH(j, 6) times_at((const Vec *)(planes + j * PLANE), 6 * PLANE / LANES, half[j]);
    EACH(i, 4) times_at(&half[0][i], 4, tile[i]);
}

// The products hide the wait for memory: meanwhile they fetch the next block of each stream.
INLINE void fetch(const float *const *streams, int count, int line) {
    if (line < BLOCK / LANES) EACH(s, count) _mm_prefetch(streams[s] + line * LANES, _MM_HINT_T1);
}

// Each point's (16, 64) plane times its (64, 64) matrix, in place.
INLINE void multiply(float *planes, const float *matrices, const float *const *streams) {
    for (int call = 0; call < POINTS * 4; call++) {
        float *rows = planes + call / 4 * PLANE + call % 4 * 4 * CHANNELS;
        const float *matrix = matrices + call / 4 * MATRIX;
        const float *next = matrix + MATRIX + call % 4 * MATRIX / 4;
        Vec sums[4][4] = {0};
        for (int eighth = 0; eighth < 8; eighth++) {
            fetch(streams, 3, call * 8 + eighth);
            _mm_prefetch(rows + 4 * CHANNELS + 2 * eighth * LANES, _MM_HINT_T0);
            _mm_prefetch(rows + 4 * CHANNELS + (2 * eighth + 1) * LANES, _MM_HINT_T0);
            EACH(step, 8) {
                int k = eighth * 8 + step;
                _mm_prefetch(next + k * LANES, _MM_HINT_T0);
                EACH(i, 4) EACH(j, 4)
                    sums[i][j] += rows[i * CHANNELS + k] * AT(matrix + k * CHANNELS + j * LANES);
            }
        }
        EACH(i, 4) EACH(j, 4) AT(rows + i * CHANNELS + j * LANES) = sums[i][j];
    }
}

// Adds inputsᵀ · outputs to each point's matrix.
INLINE void add_products(const float *inputs, const float *outputs, float *matrices,
                         const float *const *streams) {
    for (int call = 0; call < POINTS * 16; call++) {
        const float *left = inputs + call / 16 * PLANE, *right = outputs + call / 16 * PLANE;
        float *rows = matrices + call * 4 * CHANNELS;
        int first = call % 16 * 4;
        Vec sums[4][4];
        EACH(i, 4) EACH(j, 4) sums[i][j] = AT(rows + i * CHANNELS + j * LANES);
        for (int half = 0; half < 2; half++) {
            fetch(streams, 3, call * 2 + half);
            EACH(step, 8) {
                int t = half * 8 + step;
                _mm_prefetch(rows + 4 * CHANNELS + t * LANES, _MM_HINT_T0);
                const float *next = (half ? left : right) + PLANE + (first + step) * LANES;
                if (step < 4) _mm_prefetch(next, _MM_HINT_T0);
                EACH(i, 4) EACH(j, 4)
                    sums[i][j] += left[t * CHANNELS + first + i] *
                                  AT(right + t * CHANNELS + j * LANES);
            }
        }
        EACH(i, 4) EACH(j, 4) AT(rows + i * CHANNELS + j * LANES) = sums[i][j];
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

INLINE const float *next_out(const Layer *layer, const float *tensor, long block) {
    return tensor + (block + 1) * (layer->out == layer->z ? BLOCK : BLOCK / 4);
}

static __thread float planes[2][POINTS * PLANE] __attribute__((aligned(64)));

// Fills z and out, and adds Σ z and Σ z² to `totals`. `matrices` is G W Gᵀ, (36, in, out).
void convolve(const Layer *before, const Layer *layer, const float *matrices, double *totals) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 33)
    for (long block = 0; block < blocks(layer); block++) {
        float *mine = planes[0], sums[2][CHANNELS] __attribute__((aligned(64))) = {0};
        const float *streams[] = {before->out + (block + 1) * BLOCK + side * CHANNELS,
                                  layer->z + block * BLOCK, next_out(layer, layer->out, block - 1)};
        transform_patches(before->out, before, side, block, mine);
        multiply(mine, matrices, streams);
        EACH_TILE_AND_LANES(t, c) {
            Tile tile = locate(block, t, side);
            Vec z[4][4], sum = ZERO, squares = ZERO, sign = AT(layer->sign + c);
            transform_back(mine + t * CHANNELS + c, z);
            EACH(i, 4) EACH(j, 4) {
                AT(layer->z + (tile.pixel + i * side + j) * CHANNELS + c) = z[i][j];
                sum += z[i][j];
                squares += z[i][j] * z[i][j];
            }
            AT(sums[0] + c) += sum;
            AT(sums[1] + c) += squares;
            if (layer->out == layer->z) continue;
            EACH(i, 2) EACH(j, 2)
                AT(layer->out + pooled_at(tile, side, i, j) + c) = sign * window_max(z, i, j, sign);
        }
        add_up(sums, totals);
    }
}

// Replaces z by the loss's gradient by z, and adds that by G W Gᵀ to (threads, 36, in, out).
void weight_gradient(const Layer *before, const Layer *layer, float *matrices) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 33)
    for (long block = 0; block < blocks(layer); block++) {
        float *inputs = planes[0], *outputs = planes[1];
        const float *streams[] = {before->out + (block + 1) * BLOCK + side * CHANNELS,
                                  layer->z + (block + 1) * BLOCK,
                                  next_out(layer, layer->gradient, block)};
        transform_patches(before->out, before, side, block, inputs);
        EACH_TILE_AND_LANES(t, c) {
            Tile tile = locate(block, t, side);
            Vec scale = AT(layer->scale + c), slope = AT(layer->slope + c);
            Vec z[4][4], by_z[4][4], half[4][6], line[6], sign = AT(layer->sign + c);
            long first = tile.pixel * CHANNELS + c;
            EACH(i, 4) EACH(j, 4) {
                z[i][j] = AT(layer->z + first + (i * side + j) * CHANNELS);
                by_z[i][j] = slope * z[i][j] + AT(layer->offset + c);
            }
            if (layer->out == layer->z) {
                EACH(i, 4) EACH(j, 4)
                    by_z[i][j] += scale * AT(layer->gradient + first + (i * side + j) * CHANNELS);
            } else EACH(i, 2) EACH(j, 2) {
                Vec passed = scale * AT(layer->gradient + pooled_at(tile, side, i, j) + c);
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
            EACH(i, 4) {
                EACH(j, 4) AT(layer->z + first + (i * side + j) * CHANNELS) = by_z[i][j];
                times_a(by_z[i], 1, half[i]);
            }
            EACH(j, 6) {
                times_a(&half[0][j], 6, line);
                EACH(i, 6) AT(outputs + (i * 6 + j) * PLANE + t * CHANNELS + c) = line[i];
            }
        }
        add_products(inputs, outputs, matrices + omp_get_thread_num() * POINTS * MATRIX, streams);
    }
}

// After `weight_gradient`, fills the gradient g of the layer before, and adds Σ g and Σ g · out to
// `totals`. `matrices` is G W Gᵀ for the flipped W, (36, out, in).
void input_gradient(const Layer *before, const Layer *layer, const float *matrices,
                    double *totals) {
    int side = layer->side;
#pragma omp parallel for schedule(dynamic, 1 + blocks(layer) / 33)
    for (long block = 0; block < blocks(layer); block++) {
        float *mine = planes[0], sums[2][CHANNELS] __attribute__((aligned(64))) = {0};
        const float *streams[] = {layer->z + (block + 1) * BLOCK + side * CHANNELS,
                                  before->out + block * BLOCK, before->gradient + block * BLOCK};
        transform_patches(layer->z, NULL, side, block, mine);
        multiply(mine, matrices, streams);
        EACH_TILE_AND_LANES(t, c) {
            long first = locate(block, t, side).pixel * CHANNELS + c;
            Vec tile[4][4], sum = ZERO, products = ZERO;
            Vec scale = AT(before->scale + c), shift = AT(before->shift + c);
            transform_back(mine + t * CHANNELS + c, tile);
            EACH(i, 4) EACH(j, 4) {
                long at = first + (i * side + j) * CHANNELS;
                Vec out = AT(before->out + at);
                __mmask16 is_active = _mm512_cmplt_ps_mask(ZERO, out * scale + shift);
                Vec gradient = _mm512_maskz_mov_ps(is_active, tile[i][j]);
                AT(before->gradient + at) = gradient;
                sum += gradient;
                products += gradient * out;
            }
            AT(sums[0] + c) += sum;
            AT(sums[1] + c) += products;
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
        float sums[2][CHANNELS] __attribute__((aligned(64))) = {0};
        for (int left = 0; left < SIDE; left += 4) {
            float *to = layer->z + (row * SIDE + left) * CHANNELS;
            Vec z[4][4] = {0};
            EACH(y, 3) EACH(k, 9) {
                if (y * 9 + k < 16) _mm_prefetch(to + AHEAD + (y * 9 + k) * LANES, _MM_HINT_T1);
                EACH(i, 4) EACH(j, 4)
                    z[i][j] += corner[y * PADDED_ROW + (left + i) * 3 + k] *
                               AT(weight + (y * 9 + k) * CHANNELS + j * LANES);
            }
            EACH(i, 4) EACH(j, 4) {
                AT(to + i * CHANNELS + j * LANES) = z[i][j];
                AT(sums[0] + j * LANES) += z[i][j];
                AT(sums[1] + j * LANES) += z[i][j] * z[i][j];
            }
        }
        add_up(sums, totals);
    }
}

// Adds the gradient by the weight to (threads, 3, 3, 3, 64).
void pixel_weight_gradient(const float *pixels, const Layer *layer, float *weight) {
#pragma omp parallel for schedule(dynamic, 4 * SIDE)
    for (long row = 0; row < layer->images * SIDE; row++) {
        const float *corner = pixels + (row + row / SIDE * 2) * PADDED_ROW;
        const float *z = layer->z + row * SIDE * CHANNELS;
        const float *gradient = layer->gradient + row * SIDE * CHANNELS;
        float *mine = weight + omp_get_thread_num() * 27 * CHANNELS;
        for (int c = 0; c < CHANNELS; c += LANES) {
            Vec sums[3][9] = {0};
            for (int x = 0; x < SIDE; x++) {
                int at = x * CHANNELS + c, ahead = AHEAD + c * SIDE + x * LANES;
                _mm_prefetch(z + ahead, _MM_HINT_T1);
                _mm_prefetch(gradient + ahead, _MM_HINT_T1);
                Vec by_z = AT(layer->scale + c) * AT(gradient + at) +
                           AT(layer->slope + c) * AT(z + at) + AT(layer->offset + c);
                EACH(y, 3) EACH(k, 9) sums[y][k] += corner[y * PADDED_ROW + x * 3 + k] * by_z;
            }
            EACH(y, 3) EACH(k, 9) AT(mine + (y * 9 + k) * CHANNELS + c) += sums[y][k];
        }
    }
}
