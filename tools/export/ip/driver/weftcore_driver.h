/* Runs a model that `weftcore compile` wrote. C99, with no heap and no operating system. */
#ifndef WEFTCORE_DRIVER_H
#define WEFTCORE_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFTCORE_MANIFEST_VERSION 1u

/* An address that the device puts on m_axi. `weftcore compile` defines its width above. */
#if WEFTCORE_ADDRESS_BITS > 32
typedef uint64_t weftcore_address;
#else
typedef uint32_t weftcore_address;
#endif

enum weftcore_result {
    WEFTCORE_OK,
    WEFTCORE_NO_DEVICE,     /* The MAGIC register is wrong. */
    WEFTCORE_WRONG_VERSION, /* Of the manifest, or of the device's command set. */
    WEFTCORE_WRONG_CONFIG,  /* The model was compiled for another configuration. */
    WEFTCORE_WRONG_FILE,    /* The commands or the weights are damaged, or another model's. */
    WEFTCORE_BAD_ARGUMENT,  /* A base, a size, a number of a tensor, or an index in an input. */
    WEFTCORE_FAULTED,       /* See `fault`, `fault_position` and `fault_core`. */
    WEFTCORE_GAVE_UP,       /* `wait` said so. */
    WEFTCORE_OUT_OF_RANGE   /* The outputs are wrong, as a value left a guard's range. See `node`. */
};

/* How the driver reaches one device. */
struct weftcore_platform {
    void *context;
    uint32_t (*read_register)(void *context, uint32_t offset);
    void (*write_register)(void *context, uint32_t offset, uint32_t value);
    /* The device must see the bytes once this returns: clean the cache, if there is one. */
    void (*write_memory)(void *context, weftcore_address address, const void *data, size_t size);
    /* Must give what the device wrote, and no older copy: if there is a cache, invalidate these
     * bytes' lines here, just before the copy. Before the run is too early, as a CPU may fetch a
     * line again at any time. No line of a model's memory is dirty, as `write_memory` cleans it. */
    void (*read_memory)(void *context, weftcore_address address, void *data, size_t size);
    /* Called between polls, and returns nonzero to give up. NULL polls for ever. Only with
     * `may_sleep` is an interrupt sure to come: the end of a reset raises none. */
    int (*wait)(void *context, int may_sleep);
};

enum weftcore_storage {
    WEFTCORE_STORED_AS_INT8,
    WEFTCORE_STORED_AS_UINT8,
    WEFTCORE_STORED_AS_INT32,
    WEFTCORE_STORED_AS_OTHER
};

/* In C order and little-endian. If `channels` is not 0, the elements stand for real numbers:
 * element i is (n - zero_points[c]) * scales[c], where c is i / channel_stride % channels. */
struct weftcore_tensor {
    const char *name, *dtype;
    enum weftcore_storage storage;
    uint32_t offset, bytes, elements;
    uint32_t channels, channel_stride;
    const double *scales;
    const int32_t *zero_points;
    int32_t low, high;
    const uint32_t *picks; /* If not NULL, element i is element picks[i] of the model's input. */
};

/* The weights file holds the segments, one after the other. */
struct weftcore_segment {
    uint32_t offset, bytes;
};

/* The load at `position` reads the entry of a table that the index at `offset` chooses. */
struct weftcore_lookup {
    uint32_t position, offset;
    enum weftcore_storage storage;
    uint32_t entries;
    int32_t stride;
};

/* The ONNX `node` is right only while all these elements lie from `low` to `high`. Those stored as
 * OTHER are float32; with `any_not_finite`, they may also be infinite or NaN. If `least_peak` is not
 * 0, they are rounded to FP16: unless all are 0, one must be at least that large. */
struct weftcore_guard {
    const char *node;
    enum weftcore_storage storage;
    uint32_t offset, elements;
    double low, high, least_peak;
    int any_not_finite;
};

/* The manifest, as model.h defines it. Offsets count from the base that the model is loaded at. */
struct weftcore_model {
    uint32_t format_version, command_set_version, identity;
    uint32_t memory_bytes, ring_offset, ring_slots;
    uint32_t commands_start, command_count, commands_crc32, weights_bytes, weights_crc32;
    uint32_t segment_count, input_count, output_count, lookup_count;
    const struct weftcore_segment *segments;
    const struct weftcore_tensor *inputs, *outputs;
    const struct weftcore_lookup *lookups;
    const struct weftcore_guard *guards;
    uint32_t guard_count, cores;
};

struct weftcore_session {
    const struct weftcore_platform *platform;
    const struct weftcore_model *model;
    const uint8_t *commands;
    weftcore_address base;
    uint32_t fault, fault_position, fault_core;
    const char *node;
};

/* Whether these are the model's files, and whole. It reads every byte, and needs no device. */
enum weftcore_result weftcore_check_files(const struct weftcore_model *model, const void *commands,
                                          size_t commands_size, const void *weights,
                                          size_t weights_size);

/* Checks the device and the files' sizes, stops the device, and copies the weights and the commands
 * to memory. The model takes `memory_bytes` from `base`, a multiple of 4096. Only `weights` may be
 * freed afterwards. */
enum weftcore_result weftcore_load_model(struct weftcore_session *session,
                                         const struct weftcore_platform *platform,
                                         const struct weftcore_model *model, weftcore_address base,
                                         const void *commands, size_t commands_size,
                                         const void *weights, size_t weights_size);

/* `size` must be the tensor's `bytes`. A device that is not idle is stopped before the write. */
enum weftcore_result weftcore_write_input(const struct weftcore_session *session, uint32_t number,
                                          const void *data, size_t size);
enum weftcore_result weftcore_read_output(const struct weftcore_session *session, uint32_t number,
                                          void *data, size_t size);

/* Resets the device, confines it to the model's memory, and runs the model to its end. If it
 * faults or `wait` gives up, the device is stopped before this returns. Only a memory that does not
 * answer can keep its last bursts open longer; the driver writes no memory until they end.
 * The window, the ring and the base register are set again only if RING_BASE is not this model's.
 * A model with guards has them checked before this returns. */
enum weftcore_result weftcore_run(struct weftcore_session *session);

/* Stops whatever the device runs. After WEFTCORE_OK no burst is open, so the model's memory may be
 * put to another use. */
enum weftcore_result weftcore_stop(const struct weftcore_session *session);

/* One of weftcore.h's WEFTCORE_COUNTER_ values, of a core that the device has. Each run counts from
 * 0. The 64 bits are those of one moment, even while the device runs. */
uint64_t weftcore_read_counter(const struct weftcore_session *session, uint32_t core,
                               uint32_t counter);

/* Between `elements` floats and `bytes` bytes, as QuantizeLinear and DequantizeLinear convert.
 * A NaN, or a tensor with no scale, is a bad argument. */
enum weftcore_result weftcore_quantize(const struct weftcore_tensor *tensor, const float *reals,
                                       void *data);
enum weftcore_result weftcore_dequantize(const struct weftcore_tensor *tensor, const void *data,
                                         float *reals);

#ifdef __cplusplus
}
#endif

#endif
