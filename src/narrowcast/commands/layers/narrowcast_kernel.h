/* The one function that narrowcast's runner checks, and that its bench times. */
#ifndef NARROWCAST_KERNEL_INTERFACE
#define NARROWCAST_KERNEL_INTERFACE

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int32_t input_shape[4];  /* NHWC */
    int32_t output_shape[4]; /* NHWC */
    int32_t filter_size[2];  /* Height first, here and below. */
    int32_t stride[2];
    int32_t dilation[2];
    int32_t padding[4]; /* Top, bottom, left, right. */
    int32_t groups;
    int32_t is_depthwise;     /* If so the weights are 1HWO, and else OHWI. */
    int32_t input_zero_point; /* A code's value is (code - zero_point) * scale. */
    int32_t output_zero_point;
    float activation[2]; /* The low and the high limit: codes, in a layer of integers. */
    const void *weights;
    const void *bias; /* One for each output channel, as are the three below. */
    /* A sum is scaled by multiplier * 2^(shift - 31). Both are null in a layer of floats. */
    const int32_t *multipliers;
    const int32_t *shifts;
    const void *factors; /* The same: float under "onnx", double under "tflite_float", else null. */
} narrowcast_layer;

/* The arrays are dense, and have the types of the golden case. */
void narrowcast_kernel(const narrowcast_layer *layer, const void *input, void *output);

#ifdef __cplusplus
}
#endif
#endif
