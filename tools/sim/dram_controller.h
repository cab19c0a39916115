// The DRAM controller of the `compiled` backend. It repeats dram_controller.py in every clock, and
// that describes it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <tuple>
#include <vector>

struct DramSettings {
    // The accelerator's clock. With no DRAM, all are 0.
    int64_t clock_khz;
    int64_t burst_bytes, burst_clocks, interleaved_groups;
    // The numbers of a `DramPart`, in its order.
    int64_t data_rate, width_bits, burst_length, banks, bank_groups, row_bytes;
    int64_t cl, cwl, rcd, rp, ras, rtp, wr, wtr_s, wtr_l, ccd_s, ccd_l, rrd_s, rrd_l, faw, rfc, refi;
    int64_t turnaround, queue_depth;
};

struct DramCommand {
    int64_t clock, kind, bank, row;
};

struct DramCounts {
    int64_t reads, writes, row_hits, activates, refreshes;
};

class DramController {
public:
    explicit DramController(const DramSettings& part) : part(part), queues(part.banks) {
        restart(0);
    }

    bool records_commands = false;
    std::vector<DramCommand> commands;

    void drop_requests() {
        for (const Kind way : {READ, WRITE}) {
            arrivals[way].clear();
            queued[way] = 0;
        }
        queues.assign(part.banks, {});
    }

    void restart(int64_t cycle) {
        origin = cycle;
        clock = waited = row_hits = 0;
        next_refresh = part.refi;
        banks.assign(part.banks, {});
        groups.assign(part.bank_groups, {});
        window.assign(4, 0);
        direction = READ;
        issued.assign(KINDS, 0);
        commands.clear();
    }

    DramCounts counts() const {
        return {issued[READ], issued[WRITE], row_hits, issued[ACTIVATE], issued[REFRESH]};
    }

    void request(uint64_t address, uint64_t size, bool is_write,
                 std::function<void(int64_t)> on_done) {
        const uint64_t first = address / part.burst_bytes;
        const uint64_t last = (address + size - 1) / part.burst_bytes;
        const uint64_t ways = part.interleaved_groups;
        const auto request = std::make_shared<Request>(Request{last + 1 - first, on_done});
        for (uint64_t burst = first; burst <= last; burst++) {
            const uint64_t stripe = burst / (ways * part.row_bytes / part.burst_bytes) * ways;
            const int64_t bank = stripe % part.banks + burst % ways, row = stripe / part.banks;
            arrivals[is_write].push_back({turns++, bank, row, request});
        }
    }

    void run_until(int64_t cycle) {
        const int64_t end = (cycle - origin) * dram_khz() / part.clock_khz;
        while (clock < end) {
            if (clock >= next_refresh) {
                refresh();
                continue;
            }
            admit();
            const int64_t limit = std::min(end, next_refresh);
            Choice best{limit};
            for (int64_t bank = 0; bank < part.banks && queued[READ] + queued[WRITE]; bank++) {
                const Choice own = choice(bank);
                if (own.access && own.clock < limit && (!best.access || own.rank() < best.rank())) {
                    best = own;
                }
            }
            clock = best.clock;
            if (best.access) issue(best.kind, *best.access);
        }
    }

private:
    enum Kind { READ, WRITE, ACTIVATE, PRECHARGE, PRECHARGE_ALL, REFRESH, KINDS };
    static constexpr int64_t CLOSED = -1;

    struct Request {
        uint64_t accesses_left;
        std::function<void(int64_t)> on_done;
    };

    struct Access {
        int64_t turn, bank, row;
        std::shared_ptr<Request> request;
    };

    struct Queues {
        std::deque<Access> of[2];
    };

    struct Bank {
        int64_t row = CLOSED;
        bool is_used = false;
        int64_t next_access = 0, next_activate = 0, next_precharge = 0;
    };

    struct Group {
        int64_t next_activate = 0, next_access[2] = {};
    };

    // With no access, there is no command.
    struct Choice {
        int64_t clock = 0;
        Kind kind = READ;
        const Access* access = nullptr;

        std::tuple<int64_t, bool, int64_t> rank() const {
            return {clock, kind > WRITE, access->turn};
        }
    };

    int64_t dram_khz() const { return part.data_rate * 500; }

    static void delay(int64_t& next, int64_t clock) { next = std::max(next, clock); }

    void admit() {
        for (const Kind way : {READ, WRITE}) {
            for (; !arrivals[way].empty() && queued[way] < part.queue_depth; queued[way]++) {
                Access& access = arrivals[way].front();
                queues[access.bank].of[way].push_back(std::move(access));
                arrivals[way].pop_front();
            }
        }
        if ((!queued[direction] || waited >= part.queue_depth) && queued[1 - direction]) {
            direction = Kind(1 - direction);
            waited = 0;
        }
    }

    Choice choice(int64_t number) const {
        const auto& current = queues[number].of[direction];
        const auto& queue = current.empty() ? queues[number].of[1 - direction] : current;
        if (queue.empty()) return {};
        const Bank& bank = banks[number];
        const Group& group = groups[number % part.bank_groups];
        if (bank.row == CLOSED) {
            const int64_t ready = std::max({bank.next_activate, group.next_activate, window[0]});
            return {std::max(ready, clock), ACTIVATE, &queue[0]};
        }
        const auto hit = std::find_if(queue.begin(), queue.end(), [&](const Access& access) {
            return access.row == bank.row;
        });
        if (hit == queue.end()) return {std::max(bank.next_precharge, clock), PRECHARGE, &queue[0]};
        if (current.empty()) return {};
        return {std::max({bank.next_access, group.next_access[direction], clock}), direction, &*hit};
    }

    // `access` is a copy, since it may leave its queue.
    void issue(Kind kind, const Access access) {
        Bank& bank = banks[access.bank];
        const Group& own = groups[access.bank % part.bank_groups];
        if (kind == PRECHARGE) {
            bank.row = CLOSED;
            bank.next_activate = clock + part.rp;
        } else if (kind == ACTIVATE) {
            bank = {access.row, false, clock + part.rcd, 0, clock + part.ras};
            window.pop_front();
            window.push_back(clock + part.faw);
            for (Group& group : groups) {
                delay(group.next_activate, clock + (&group == &own ? part.rrd_l : part.rrd_s));
            }
        } else {
            move_data(access, bank, own);
        }
        send(kind, access.bank, kind == PRECHARGE ? 0 : access.row);
    }

    void move_data(const Access& access, Bank& bank, const Group& own) {
        const bool is_write = direction == WRITE;
        const int64_t end = clock + (is_write ? part.cwl : part.cl) + part.burst_clocks;
        delay(bank.next_precharge, is_write ? end + part.wr : clock + part.rtp);
        for (Group& group : groups) {
            const int64_t ccd = &group == &own ? part.ccd_l : part.ccd_s;
            const int64_t wtr = &group == &own ? part.wtr_l : part.wtr_s;
            const int64_t same = clock + std::max(ccd, part.burst_clocks);
            const int64_t other = is_write ? end + wtr : end + part.turnaround - part.cwl;
            delay(group.next_access[direction], same);
            delay(group.next_access[1 - direction], std::max(same, other));
        }

        row_hits += bank.is_used;
        bank.is_used = true;
        auto& queue = queues[access.bank].of[direction];
        queue.erase(std::find_if(queue.begin(), queue.end(), [&](const Access& other) {
            return other.turn == access.turn;
        }));
        queued[direction]--;
        waited += queued[1 - direction] > 0;
        if (--access.request->accesses_left == 0) {
            access.request->on_done(origin + (end * part.clock_khz + dram_khz() - 1) / dram_khz());
        }
    }

    void refresh() {
        int64_t ready = 0;
        bool is_any_open = false;
        for (const Bank& bank : banks) {
            delay(ready, bank.next_activate);
            if (bank.row != CLOSED) delay(clock, bank.next_precharge);
            is_any_open |= bank.row != CLOSED;
        }
        if (is_any_open) {
            delay(ready, clock + part.rp);
            send(PRECHARGE_ALL);
        }
        delay(clock, ready);
        banks.assign(part.banks, {CLOSED, false, 0, clock + part.rfc, 0});
        next_refresh += part.refi;
        send(REFRESH);
    }

    void send(Kind kind, int64_t bank = 0, int64_t row = 0) {
        if (records_commands) commands.push_back({clock, kind, bank, row});
        issued[kind]++;
        clock++;
    }

    const DramSettings part;
    std::deque<Access> arrivals[2];
    std::vector<Queues> queues;
    int64_t queued[2] = {}, turns = 0;
    int64_t origin, clock, next_refresh, waited, row_hits;
    std::vector<Bank> banks;
    std::vector<Group> groups;
    std::deque<int64_t> window;
    Kind direction;
    std::vector<int64_t> issued;
};
