#include "weftcore_driver.h"

#include "weftcore.h"

#define INTERRUPTS (WEFTCORE_INTERRUPT_DONE | WEFTCORE_INTERRUPT_FAULT)
#define LAST_ADDRESS ((weftcore_address)(UINT64_MAX >> (64 - WEFTCORE_ADDRESS_BITS)))

/* Each takes three cycles of the device or more. That is time enough for all open bursts to end,
 * unless the memory has stopped answering. */
#ifndef WEFTCORE_POLLS_AFTER_FAILURE
#define WEFTCORE_POLLS_AFTER_FAILURE 100000ul
#endif

static uint32_t get(const struct weftcore_session *session, uint32_t offset) {
    return session->platform->read_register(session->platform->context, offset);
}

static void set(const struct weftcore_session *session, uint32_t offset, uint32_t value) {
    session->platform->write_register(session->platform->context, offset, value);
}

static void set_address(const struct weftcore_session *session, uint32_t low_word,
                        uint32_t high_word, weftcore_address address) {
    set(session, low_word, (uint32_t)address);
    if (WEFTCORE_ADDRESS_BITS > 32) set(session, high_word, (uint32_t)((uint64_t)address >> 32));
}

static void copy_in(const struct weftcore_session *session, uint32_t offset, const void *data,
                    size_t size) {
    session->platform->write_memory(session->platform->context, session->base + offset, data, size);
}

static void copy_out(const struct weftcore_session *session, uint32_t offset, void *data,
                     size_t size) {
    session->platform->read_memory(session->platform->context, session->base + offset, data, size);
}

static int gives_up(const struct weftcore_session *session, int may_sleep) {
    const struct weftcore_platform *platform = session->platform;
    return platform->wait && platform->wait(platform->context, may_sleep);
}

static int is_resetting(const struct weftcore_session *session) {
    return (get(session, WEFTCORE_REGISTER_STATUS) & WEFTCORE_STATUS_RESETTING) != 0;
}

enum weftcore_result weftcore_stop(const struct weftcore_session *session) {
    set(session, WEFTCORE_REGISTER_CONTROL, WEFTCORE_CONTROL_RESET);
    while (is_resetting(session))
        if (gives_up(session, 0)) return WEFTCORE_GAVE_UP;
    return WEFTCORE_OK;
}

/* `wait` has no say here: it may have given up already, or be NULL beside a dead memory. */
static void stop_after_failure(const struct weftcore_session *session) {
    unsigned long polls = WEFTCORE_POLLS_AFTER_FAILURE;
    set(session, WEFTCORE_REGISTER_CONTROL, WEFTCORE_CONTROL_RESET);
    while (polls && is_resetting(session)) --polls;
}

static uint32_t crc32(const uint8_t *data, size_t size) {
    uint32_t crc = 0xffffffffu;
    while (size--) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
    }
    return ~crc;
}

static size_t command_bytes(uint32_t count) { return (size_t)count * WEFTCORE_COMMAND_BYTES; }

/* Then the commands stay in the ring from one run to the next. */
static int fits_the_ring(const struct weftcore_model *model) {
    return model->command_count <= model->ring_slots;
}

static enum weftcore_result check_sizes(const struct weftcore_model *model, size_t commands_size,
                                        size_t weights_size) {
    if (model->format_version != WEFTCORE_MANIFEST_VERSION ||
        model->command_set_version != WEFTCORE_COMMAND_SET_VERSION)
        return WEFTCORE_WRONG_VERSION;
    if (commands_size < model->commands_start + command_bytes(model->command_count) ||
        weights_size != model->weights_bytes)
        return WEFTCORE_WRONG_FILE;
    return WEFTCORE_OK;
}

enum weftcore_result weftcore_check_files(const struct weftcore_model *model, const void *commands,
                                          size_t commands_size, const void *weights,
                                          size_t weights_size) {
    const enum weftcore_result result = check_sizes(model, commands_size, weights_size);
    if (result != WEFTCORE_OK) return result;
    if (crc32((const uint8_t *)commands + model->commands_start,
              command_bytes(model->command_count)) != model->commands_crc32 ||
        crc32((const uint8_t *)weights, weights_size) != model->weights_crc32)
        return WEFTCORE_WRONG_FILE;
    return WEFTCORE_OK;
}

static unsigned bytes_of(enum weftcore_storage storage) {
    return storage == WEFTCORE_STORED_AS_INT8 || storage == WEFTCORE_STORED_AS_UINT8 ? 1 : 4;
}

static uint32_t word_at(const uint8_t *data) {
    return data[0] | (uint32_t)data[1] << 8 | (uint32_t)data[2] << 16 | (uint32_t)data[3] << 24;
}

static int64_t integer_at(const uint8_t *data, enum weftcore_storage storage) {
    if (storage == WEFTCORE_STORED_AS_UINT8) return data[0];
    if (storage == WEFTCORE_STORED_AS_INT8) return (data[0] ^ 0x80) - 0x80;
    return (int64_t)(word_at(data) ^ 0x80000000u) - 0x80000000;
}

static void set_up(const struct weftcore_session *session, const struct weftcore_model *model) {
    set_address(session, WEFTCORE_REGISTER_MEMORY_BASE_0, WEFTCORE_REGISTER_MEMORY_BASE_0_HIGH,
                session->base);
    set_address(session, WEFTCORE_REGISTER_WINDOW_BASE, WEFTCORE_REGISTER_WINDOW_BASE_HIGH,
                session->base);
    set_address(session, WEFTCORE_REGISTER_WINDOW_LIMIT, WEFTCORE_REGISTER_WINDOW_LIMIT_HIGH,
                session->base + (model->memory_bytes - 1));
    set(session, WEFTCORE_REGISTER_RING_MASK, model->ring_slots - 1);
    set_address(session, WEFTCORE_REGISTER_RING_BASE, WEFTCORE_REGISTER_RING_BASE_HIGH,
                session->base + model->ring_offset);
}

/* Another model, another program and a hard reset all leave another address of the ring. */
static int is_set_up(const struct weftcore_session *session) {
    const uint64_t ring = session->base + session->model->ring_offset;
    return get(session, WEFTCORE_REGISTER_RING_BASE) == (uint32_t)ring &&
           (WEFTCORE_ADDRESS_BITS == 32 ||
            get(session, WEFTCORE_REGISTER_RING_BASE_HIGH) == ring >> 32);
}

enum weftcore_result weftcore_load_model(struct weftcore_session *session,
                                         const struct weftcore_platform *platform,
                                         const struct weftcore_model *model, weftcore_address base,
                                         const void *commands, size_t commands_size,
                                         const void *weights, size_t weights_size) {
    const struct weftcore_session empty = {NULL, NULL, NULL, 0, 0, 0, 0, NULL};
    const enum weftcore_result result = check_sizes(model, commands_size, weights_size);
    const uint8_t *next = (const uint8_t *)weights;

    *session = empty;
    session->platform = platform;
    session->base = base;
    if (result != WEFTCORE_OK) return result;
    if (base % WEFTCORE_WINDOW_PAGE_BYTES || base > LAST_ADDRESS - (model->memory_bytes - 1))
        return WEFTCORE_BAD_ARGUMENT;
    if (get(session, WEFTCORE_REGISTER_MAGIC) != WEFTCORE_MAGIC) return WEFTCORE_NO_DEVICE;
    if (get(session, WEFTCORE_REGISTER_VERSION) != model->command_set_version)
        return WEFTCORE_WRONG_VERSION;
    if (get(session, WEFTCORE_REGISTER_IDENTITY) != model->identity) return WEFTCORE_WRONG_CONFIG;

    if (weftcore_stop(session) != WEFTCORE_OK) return WEFTCORE_GAVE_UP;
    set_up(session, model);
    /* A device with no base registers has the same version, and would run at the base 0. */
    if (get(session, WEFTCORE_REGISTER_MEMORY_BASE_0) != (uint32_t)base)
        return WEFTCORE_WRONG_VERSION;

    for (uint32_t i = 0; i < model->segment_count; ++i) {
        copy_in(session, model->segments[i].offset, next, model->segments[i].bytes);
        next += model->segments[i].bytes;
    }
    session->commands = (const uint8_t *)commands + model->commands_start;
    if (fits_the_ring(model))
        copy_in(session, model->ring_offset, session->commands, command_bytes(model->command_count));
    session->model = model;
    return WEFTCORE_OK;
}

enum weftcore_result weftcore_write_input(const struct weftcore_session *session, uint32_t number,
                                          const void *data, size_t size) {
    const struct weftcore_model *model = session->model;
    if (!model || number >= model->input_count || size != model->inputs[number].bytes)
        return WEFTCORE_BAD_ARGUMENT;
    if (get(session, WEFTCORE_REGISTER_STATUS) != WEFTCORE_STATUS_IDLE &&
        weftcore_stop(session) != WEFTCORE_OK)
        return WEFTCORE_GAVE_UP;
    copy_in(session, model->inputs[number].offset, data, size);
    return WEFTCORE_OK;
}

enum weftcore_result weftcore_read_output(const struct weftcore_session *session, uint32_t number,
                                          void *data, size_t size) {
    const struct weftcore_model *model = session->model;
    if (!model || number >= model->output_count || size != model->outputs[number].bytes)
        return WEFTCORE_BAD_ARGUMENT;
    copy_out(session, model->outputs[number].offset, data, size);
    return WEFTCORE_OK;
}

/* The entry that an index chooses, or a negative number if the table has none such. */
static int64_t entry_of(const struct weftcore_session *session,
                        const struct weftcore_lookup *lookup) {
    uint8_t data[4];
    int64_t index;
    copy_out(session, lookup->offset, data, bytes_of(lookup->storage));
    index = integer_at(data, lookup->storage);
    return index < 0 ? index + lookup->entries : index < lookup->entries ? index : -1;
}

static uint32_t slot_offset(const struct weftcore_model *model, uint32_t position) {
    return model->ring_offset + (position & (model->ring_slots - 1)) * WEFTCORE_COMMAND_BYTES;
}

/* A load and a store have the address in the same bits, which lie in their first eight bytes. */
static void move_transfer(const struct weftcore_session *session, uint32_t position,
                          uint32_t distance) {
    const uint8_t *command = session->commands + command_bytes(position);
    const uint64_t field = (uint64_t)UINT32_MAX << WEFTCORE_LOAD_MEMORY_BIT;
    const uint64_t before = (uint64_t)word_at(command + 4) << 32 | word_at(command);
    const uint64_t sum = before + ((uint64_t)distance << WEFTCORE_LOAD_MEMORY_BIT);
    uint64_t after = (before & ~field) | (sum & field);
    uint8_t bytes[8];

    if (command[0] != WEFTCORE_OPCODE_LOAD && command[0] != WEFTCORE_OPCODE_STORE) return;
    for (unsigned i = 0; i < sizeof bytes; ++i, after >>= 8) bytes[i] = (uint8_t)after;
    copy_in(session, slot_offset(session->model, position), bytes, sizeof bytes);
}

/* The commands were compiled for entry 0 of each table. This moves those before the position `end`
 * to their entries, from the look-up `next` on, and returns the first look-up that it left. */
static uint32_t look_up(const struct weftcore_session *session, uint32_t next, uint32_t end) {
    const struct weftcore_lookup *lookups = session->model->lookups;
    const uint32_t count = session->model->lookup_count;
    while (next < count && lookups[next].position < end) {
        const uint32_t position = lookups[next].position;
        uint32_t distance = 0;
        for (; next < count && lookups[next].position == position; ++next)
            distance += (uint32_t)entry_of(session, &lookups[next]) * (uint32_t)lookups[next].stride;
        move_transfer(session, position, distance);
    }
    return next;
}

/* For a program that is longer than the ring. Returns the number of commands written so far. */
static uint32_t refill(const struct weftcore_session *session, uint32_t written) {
    const struct weftcore_model *model = session->model;
    const uint32_t fetched = get(session, WEFTCORE_REGISTER_FETCHED);
    for (; written < model->command_count && written - fetched < model->ring_slots; ++written)
        copy_in(session, slot_offset(model, written), session->commands + command_bytes(written),
                WEFTCORE_COMMAND_BYTES);
    return written;
}

static enum weftcore_result run_commands(struct weftcore_session *session) {
    const struct weftcore_model *model = session->model;
    uint32_t written = 0, lookup = 0;

    for (;;) {
        if (written < model->command_count) {
            written = fits_the_ring(model) ? model->command_count : refill(session, written);
            lookup = look_up(session, lookup, written);
            set(session, WEFTCORE_REGISTER_DOORBELL, written);
            /* These take place while the device works. The pending bits are cleared before the
             * state is read, so that `wait` misses no interrupt. */
            set(session, WEFTCORE_REGISTER_INTERRUPT_PENDING, INTERRUPTS);
            set(session, WEFTCORE_REGISTER_INTERRUPT_ENABLE, INTERRUPTS);
        }
        /* No command retires after a fault. */
        const uint32_t retired = get(session, WEFTCORE_REGISTER_RETIRED);
        if (retired == model->command_count) return WEFTCORE_OK;
        if (get(session, WEFTCORE_REGISTER_STATUS) & WEFTCORE_STATUS_FAULTED) {
            session->fault = get(session, WEFTCORE_REGISTER_FAULT);
            session->fault_position = get(session, WEFTCORE_REGISTER_FAULT_POSITION);
            session->fault_core = get(session, WEFTCORE_REGISTER_FAULT_CORE);
            return WEFTCORE_FAULTED;
        }
        if (retired != written && gives_up(session, 1)) return WEFTCORE_GAVE_UP;
    }
}

static double element_of(const struct weftcore_session *session, const struct weftcore_guard *guard,
                         uint32_t number) {
    uint8_t data[4];
    const unsigned size = bytes_of(guard->storage);
    copy_out(session, guard->offset + number * size, data, size);
    if (guard->storage != WEFTCORE_STORED_AS_OTHER) return (double)integer_at(data, guard->storage);
    const uint32_t bits = word_at(data);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int wrote_not_finite(const struct weftcore_session *session) {
    for (uint32_t core = 0; core < session->model->cores; ++core)
        if (weftcore_read_counter(session, core, WEFTCORE_COUNTER_NOT_FINITE)) return 1;
    return 0;
}

static int holds(const struct weftcore_session *session, const struct weftcore_guard *guard) {
    /* An overflow of FP16 raises the device's flag. Without it, one normal element is proof. */
    const int may_stop_early = guard->least_peak > 0 && !wrote_not_finite(session);
    double peak = 0;
    for (uint32_t i = 0; i < guard->elements; ++i) {
        const double value = element_of(session, guard, i), size = value < 0 ? -value : value;
        if (guard->any_not_finite && value - value != 0) continue;
        if (!(guard->low <= value && value <= guard->high)) return 0;
        if (size > peak) peak = size;
        if (may_stop_early && peak >= guard->least_peak) return 1;
    }
    return peak == 0 || peak >= guard->least_peak;
}

static enum weftcore_result check_guards(struct weftcore_session *session) {
    const struct weftcore_model *model = session->model;
    for (uint32_t i = 0; i < model->guard_count; ++i)
        if (!holds(session, &model->guards[i])) {
            session->node = model->guards[i].node;
            return WEFTCORE_OUT_OF_RANGE;
        }
    return WEFTCORE_OK;
}

enum weftcore_result weftcore_run(struct weftcore_session *session) {
    const struct weftcore_model *model = session->model;
    enum weftcore_result result;

    if (!model) return WEFTCORE_BAD_ARGUMENT;
    for (uint32_t i = 0; i < model->lookup_count; ++i)
        if (entry_of(session, &model->lookups[i]) < 0) return WEFTCORE_BAD_ARGUMENT;
    session->fault = session->fault_position = session->fault_core = 0;
    session->node = NULL;
    result = weftcore_stop(session);
    if (result == WEFTCORE_OK) {
        if (!is_set_up(session)) set_up(session, model);
        set(session, WEFTCORE_REGISTER_CONTROL, WEFTCORE_CONTROL_CLEAR_COUNTERS);
        result = run_commands(session);
        set(session, WEFTCORE_REGISTER_INTERRUPT_ENABLE, 0);
    }
    if (result == WEFTCORE_OK) return check_guards(session);
    stop_after_failure(session);
    return result;
}

/* The device's latch of the high word would not survive an interrupt handler's access between the
 * two reads, so the high word is read on both sides of the low one. */
uint64_t weftcore_read_counter(const struct weftcore_session *session, uint32_t core,
                               uint32_t counter) {
    const uint32_t offset =
        WEFTCORE_COUNTER_BASE + WEFTCORE_COUNTER_CORE_STRIDE * core + 8 * counter;
    for (;;) {
        const uint32_t high = get(session, offset + 4);
        const uint32_t low = get(session, offset);
        if (get(session, offset + 4) == high) return (uint64_t)high << 32 | low;
    }
}

static uint32_t channel_of(const struct weftcore_tensor *tensor, uint32_t element) {
    return element / tensor->channel_stride % tensor->channels;
}

/* To nearest, with ties to even, within [low, high]. */
static int64_t round_within(double value, int64_t low, int64_t high) {
    int64_t below;
    if (value <= (double)low) return low;
    if (value >= (double)high) return high;
    below = (int64_t)value - (value < (double)(int64_t)value);
    value -= (double)below;
    return below + (value > 0.5 || (value == 0.5 && below % 2 != 0));
}

enum weftcore_result weftcore_quantize(const struct weftcore_tensor *tensor, const float *reals,
                                       void *data) {
    const unsigned size = bytes_of(tensor->storage);
    if (!tensor->channels) return WEFTCORE_BAD_ARGUMENT;
    for (uint32_t i = 0; i < tensor->elements; ++i) {
        const int64_t zero = tensor->zero_points[channel_of(tensor, i)];
        const float steps = reals[i] / (float)tensor->scales[channel_of(tensor, i)];
        if (steps != steps) return WEFTCORE_BAD_ARGUMENT;
        const int64_t value = round_within(steps, tensor->low - zero, tensor->high - zero) + zero;
        for (unsigned byte = 0; byte < size; ++byte)
            ((uint8_t *)data)[(size_t)i * size + byte] = (uint8_t)((uint64_t)value >> 8 * byte);
    }
    return WEFTCORE_OK;
}

enum weftcore_result weftcore_dequantize(const struct weftcore_tensor *tensor, const void *data,
                                         float *reals) {
    const size_t size = bytes_of(tensor->storage);
    if (!tensor->channels) return WEFTCORE_BAD_ARGUMENT;
    for (uint32_t i = 0; i < tensor->elements; ++i) {
        const uint32_t channel = channel_of(tensor, i);
        const int64_t value = integer_at((const uint8_t *)data + i * size, tensor->storage);
        reals[i] = (float)((double)(value - tensor->zero_points[channel]) * tensor->scales[channel]);
    }
    return WEFTCORE_OK;
}
