// The memory model of the `compiled` backend. It repeats axi/subordinate.py and memory_port.py
// cycle for cycle, and they describe it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "dram_controller.h"

struct MemorySettings {
    uint8_t* contents;
    uint64_t size, id_bits;
    uint64_t latency, stall_threshold, seed;
    // The fields of `Behaviour`, in its order.
    uint64_t reorder, interleave, aw_waits_for_w, single_queue, junk, hold_b;
    DramSettings dram;
};

struct SplitMix64 {
    uint64_t state = 0;

    uint64_t next() {
        uint64_t bits = state += 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        return bits ^ bits >> 31;
    }

    // Fewer than 64.
    uint64_t bits(unsigned count) { return next() & ((uint64_t{1} << count) - 1); }
};

// Drives the `m_axi_*` inputs of a Verilated model whose bus is `BusBytes` wide.
template <class Model, unsigned BusBytes>
class AxiMemory {
public:
    AxiMemory(Model& pins, const MemorySettings& settings) : pins(pins), settings(settings) {
        if (settings.dram.clock_khz) dram = std::make_unique<DramController>(settings.dram);
        reset();
    }

    void reset() {
        pins.m_axi_arready = pins.m_axi_awready = pins.m_axi_wready = 0;
        pins.m_axi_rvalid = pins.m_axi_bvalid = 0;
        now = turns = held_until = 0;
        has_refused_beat = false;
        const size_t ids = size_t{1} << settings.id_bits;
        reads.assign(settings.reorder || settings.interleave ? ids : 1, {});
        complete_writes.assign(settings.reorder ? ids : 1, {});
        in_mid_burst = nullptr;
        open_writes.clear();
        write_beats.clear();
        if (dram) dram->drop_requests();
        reseed();
    }

    bool is_silent = false;
    std::unique_ptr<DramController> dram;

    void reseed() {
        stalls.state = settings.seed;
        choices.state = settings.seed + 1;
        junk.state = settings.seed + 2;
        if (dram) dram->restart(now);
    }

    // Take this clock's handshakes, and set the pins for the next clock.
    void step() {
        accept();
        now++;
        if (dram) dram->run_until(now);
        const uint64_t draws = settings.stall_threshold ? stalls.next() : 0;
        pins.m_axi_arready = !pauses(draws, AR);
        pins.m_axi_awready = !pauses(draws, AW) && can_take_write_address();
        pins.m_axi_wready = !pauses(draws, W) && can_take_write_beat();
        if (!pins.m_axi_rvalid && !pauses(draws, R)) send_beat();
        if (!pins.m_axi_rvalid && settings.junk) drive_junk_on_r();
        if (!pins.m_axi_bvalid && !pauses(draws, B)) send_response();
        if (!pins.m_axi_bvalid && settings.junk) drive_junk_on_b();
    }

private:
    enum Channel { AR, R, AW, W, B };
    static constexpr uint8_t OKAY = 0, DECERR = 3, INCR = 1;
    static constexpr uint64_t LATE_ONE_IN = 4, MOST_LATE_CYCLES = 63;

    struct Burst {
        uint8_t id;
        uint64_t address;
        unsigned beats;
        uint64_t turn, due;
    };

    struct Beat {
        uint8_t data[BusBytes];
        uint64_t strobes;
    };

    // `beats` is the data of the bursts, if they are writes.
    struct Queue {
        std::deque<Burst> bursts;
        std::deque<Beat> beats;
    };

    void accept() {
        if (pins.m_axi_arvalid && pins.m_axi_arready) {
            Burst read = new_burst(pins.m_axi_arid, pins.m_axi_araddr, pins.m_axi_arlen,
                                   pins.m_axi_arsize, pins.m_axi_arburst);
            read.due = due();
            enqueue(queue_of(reads, read), read, false);
        }
        if (pins.m_axi_awvalid && pins.m_axi_awready) {
            open_writes.push_back(new_burst(pins.m_axi_awid, pins.m_axi_awaddr, pins.m_axi_awlen,
                                            pins.m_axi_awsize, pins.m_axi_awburst));
        }
        if (pins.m_axi_wvalid && pins.m_axi_wready) {
            Beat beat;
            std::memcpy(beat.data, &pins.m_axi_wdata, BusBytes);
            beat.strobes = pins.m_axi_wstrb;
            write_beats.push_back(beat);
        }
        has_refused_beat = pins.m_axi_wvalid && !pins.m_axi_wready;
        if (!open_writes.empty() && write_beats.size() >= open_writes.front().beats) {
            complete_write();
        }
        if (pins.m_axi_rready) pins.m_axi_rvalid = 0;
        if (pins.m_axi_bready) pins.m_axi_bvalid = 0;
    }

    // The device asks only for whole beats in rising order, so any other burst finds no memory.
    Burst new_burst(uint8_t id, uint64_t address, unsigned length, unsigned size, uint8_t type) {
        if (1u << size != BusBytes || type != INCR) address = settings.size + BusBytes;
        return {id, address & ~uint64_t{BusBytes - 1}, length + 1, ++turns, 0};
    }

    static Queue& queue_of(std::vector<Queue>& queues, const Burst& burst) {
        return queues[queues.size() > 1 ? burst.id : 0];
    }

    uint64_t due() {
        const bool is_late = settings.reorder && choices.next() % LATE_ONE_IN == 0;
        return now + settings.latency + (is_late ? 1 + choices.next() % MOST_LATE_CYCLES : 0);
    }

    void complete_write() {
        Burst write = open_writes.front();
        open_writes.pop_front();
        write.due = due();
        if (settings.hold_b) {
            const uint64_t soonest = now + settings.latency;
            if (soonest > held_until) held_until = soonest + settings.hold_b;
            write.due = std::max(write.due, held_until);
        }
        Queue& queue = queue_of(complete_writes, write);
        enqueue(queue, write, true);
        for (unsigned index = 0; index < write.beats; index++, write_beats.pop_front()) {
            queue.beats.push_back(write_beats.front());
        }
    }

    // A deque's elements stay in their places, and the burst stays in it until it is due.
    void enqueue(Queue& queue, const Burst& burst, bool is_write) {
        queue.bursts.push_back(burst);
        if (!dram) return;
        uint64_t* due = &queue.bursts.back().due;
        const auto answer = [due, delay = *due - now](int64_t cycle) { *due = cycle + delay; };
        *due = UINT64_MAX;
        dram->request(burst.address, burst.beats * BusBytes, is_write, answer);
    }

    bool can_take_write_address() const {
        if (!settings.aw_waits_for_w) return true;
        return open_writes.empty() && (!write_beats.empty() || has_refused_beat);
    }

    bool can_take_write_beat() const {
        if (!settings.single_queue) return true;
        if (open_writes.empty()) return false;
        return std::all_of(reads.begin(), reads.end(), [&](const Queue& queue) {
            return queue.bursts.empty() || queue.bursts.front().turn > open_writes.front().turn;
        });
    }

    // Any queue whose oldest is due, or none.
    Queue* choose(std::vector<Queue>& queues, uint64_t last_turn) {
        const auto is_due = [&](const Queue& queue) {
            if (queue.bursts.empty()) return false;
            return queue.bursts.front().due <= now && queue.bursts.front().turn <= last_turn;
        };
        const auto count = std::count_if(queues.begin(), queues.end(), is_due);
        if (count == 0) return nullptr;
        uint64_t skipped = count > 1 ? choices.next() % count : 0;
        return &*std::find_if(queues.begin(), queues.end(), [&](const Queue& queue) {
            return is_due(queue) && skipped-- == 0;
        });
    }

    bool pauses(uint64_t draws, Channel channel) const {
        if (is_silent) return true;
        return (draws >> STALL_BITS * channel) % (1u << STALL_BITS) < settings.stall_threshold;
    }

    void send_beat() {
        const bool is_behind_write = settings.single_queue && !open_writes.empty();
        const uint64_t last_turn = is_behind_write ? open_writes.front().turn : turns;
        Queue* queue = in_mid_burst ? in_mid_burst : choose(reads, last_turn);
        if (!queue) return;
        Burst& burst = queue->bursts.front();
        const bool is_mapped = burst.address < settings.size;
        static const uint8_t zeros[BusBytes] = {};
        if (settings.junk) drive_junk_on_rdata();
        if (is_mapped || !settings.junk) {
            drive_rdata(is_mapped ? settings.contents + burst.address : zeros);
        }
        burst.address += BusBytes;
        burst.beats--;
        pins.m_axi_rvalid = 1;
        pins.m_axi_rid = burst.id;
        pins.m_axi_rresp = is_mapped ? OKAY : DECERR;
        pins.m_axi_rlast = burst.beats == 0;
        in_mid_burst = burst.beats == 0 || settings.interleave ? nullptr : queue;
        if (burst.beats == 0) queue->bursts.pop_front();
    }

    void send_response() {
        Queue* queue = choose(complete_writes, turns);
        if (!queue) return;
        const Burst burst = queue->bursts.front();
        queue->bursts.pop_front();
        pins.m_axi_bvalid = 1;
        pins.m_axi_bid = burst.id;
        pins.m_axi_bresp = OKAY;
        for (unsigned index = 0; index < burst.beats; index++, queue->beats.pop_front()) {
            const uint64_t address = burst.address + index * BusBytes;
            const Beat& beat = queue->beats.front();
            if (address >= settings.size) {
                pins.m_axi_bresp = DECERR;
                continue;
            }
            for (unsigned lane = 0; lane < BusBytes; lane++) {
                if (beat.strobes >> lane & 1) settings.contents[address + lane] = beat.data[lane];
            }
        }
    }

    void drive_rdata(const void* data) {
        std::memcpy(static_cast<void*>(&pins.m_axi_rdata), data, BusBytes);
    }

    void drive_junk_on_rdata() {
        uint64_t words[(BusBytes + 7) / 8];
        for (uint64_t& word : words) word = junk.next();
        drive_rdata(words);
    }

    void drive_junk_on_r() {
        pins.m_axi_rid = junk.bits(settings.id_bits);
        drive_junk_on_rdata();
        pins.m_axi_rresp = junk.bits(2);
        pins.m_axi_rlast = junk.bits(1);
    }

    void drive_junk_on_b() {
        pins.m_axi_bid = junk.bits(settings.id_bits);
        pins.m_axi_bresp = junk.bits(2);
    }

    Model& pins;
    const MemorySettings settings;
    SplitMix64 stalls, choices, junk;
    uint64_t now = 0, turns = 0, held_until = 0;
    bool has_refused_beat = false;
    std::vector<Queue> reads, complete_writes;
    Queue* in_mid_burst = nullptr;
    std::deque<Burst> open_writes;
    std::deque<Beat> write_beats;
};
