// Groups of threads: a block, a tile of a warp, the lanes that are together, and the grid.
#pragma once

namespace cooperative_groups {

// Some lanes of a warp, or with no lanes the whole block.
class thread_group {
public:
    unsigned __lanes;
    explicit thread_group(unsigned lanes) : __lanes(lanes) {}
    unsigned size() const { return __lanes ? __popc(__lanes) : blockDim.x * blockDim.y * blockDim.z; }
    unsigned num_threads() const { return size(); }
    unsigned thread_rank() const {
        return __lanes ? __popc(__lanes & ((1u << __wb_lane()) - 1)) : __wb_rank();
    }
    void sync() const { __lanes ? __syncwarp(__lanes) : __syncthreads(); }
};

class thread_block : public thread_group {
public:
    thread_block() : thread_group(0) {}
    static void sync() { __syncthreads(); }
    static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned num_threads() { return size(); }
    static unsigned thread_rank() { return __wb_rank(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 group_dim() { return blockDim; }
    static dim3 dim_threads() { return blockDim; }
};
inline thread_block this_thread_block() { return {}; }

class coalesced_group : public thread_group {
    unsigned rank_, count_;

    unsigned lane_of(unsigned rank) const {
        unsigned lanes = __lanes;
        for (; rank; rank--) lanes &= lanes - 1;
        return __ffs(lanes) - 1;
    }
    // From a bit for each lane to one for each rank.
    unsigned by_rank(unsigned bits) const {
        unsigned packed = 0, rank = 0;
        for (unsigned lanes = __lanes; lanes; lanes &= lanes - 1)
            packed |= unsigned((bits & lanes & -lanes) != 0) << rank++;
        return packed;
    }

public:
    explicit coalesced_group(unsigned lanes, unsigned rank = 0, unsigned count = 1)
        : thread_group(lanes), rank_(rank), count_(count) {}
    void sync() const { __syncwarp(__lanes); }
    unsigned meta_group_rank() const { return rank_; }
    unsigned meta_group_size() const { return count_; }
    template <class T> T shfl(T value, unsigned rank) const {
        unsigned words[(sizeof(T) + 3) / 4], lane = lane_of(rank % size());
        __builtin_memcpy(words, &value, sizeof(T));
        for (unsigned& word : words) word = __wb_shuffle(__lanes, word, lane);
        __builtin_memcpy(&value, words, sizeof(T));
        return value;
    }
    template <class T> T shfl_up(T value, unsigned by) const {
        return shfl(value, thread_rank() - (thread_rank() >= by ? by : 0));
    }
    template <class T> T shfl_down(T value, unsigned by) const {
        return shfl(value, thread_rank() + (thread_rank() + by < size() ? by : 0));
    }
    template <class T> T shfl_xor(T value, unsigned bits) const {
        return shfl(value, thread_rank() ^ ((thread_rank() ^ bits) < size() ? bits : 0));
    }
    int any(int p) const { return __any_sync(__lanes, p); }
    int all(int p) const { return __all_sync(__lanes, p); }
    unsigned ballot(int p) const { return by_rank(__ballot_sync(__lanes, p)); }
    template <class T> unsigned match_any(T value) const {
        return by_rank(__match_any_sync(__lanes, value));
    }
    template <class T> unsigned match_all(T value, int& all) const {
        return by_rank(__match_all_sync(__lanes, value, &all));
    }
};
inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
    if (!size || size > 32 || size & (size - 1)) __wb_fail("A tile's size is no power of two up to 32");
    unsigned tile = parent.thread_rank() / size, lanes = 0, rank = 0;
    if (!parent.__lanes) lanes = ~0u >> (32 - size) << __wb_lane() / size * size;
    for (unsigned rest = parent.__lanes; rest; rest &= rest - 1)
        lanes |= rank++ / size == tile ? rest & -rest : 0;
    return coalesced_group(lanes, tile, (parent.size() + size - 1) / size);
}

template <unsigned N, class Parent = void> class thread_block_tile : public coalesced_group {
    static_assert(N <= 32, "a tile of more than a warp is missing in namespace 'cooperative_groups'");

public:
    explicit thread_block_tile(const thread_group& parent) : coalesced_group(tiled_partition(parent, N)) {}
    template <class P> thread_block_tile(const thread_block_tile<N, P>& same) : coalesced_group(same) {}
    static constexpr unsigned size() { return N; }
    static constexpr unsigned num_threads() { return N; }
    static unsigned thread_rank() { return __wb_rank() % N; }
};
template <unsigned N, class Parent> thread_block_tile<N, Parent> tiled_partition(const Parent& parent) {
    return thread_block_tile<N, Parent>(static_cast<const thread_group&>(parent));
}
inline thread_block_tile<1> this_thread() { return thread_block_tile<1>(thread_block()); }

template <class Label> coalesced_group labeled_partition(const coalesced_group& group, Label label) {
    return coalesced_group(__match_any_sync(group.__lanes, label));
}
inline coalesced_group binary_partition(const coalesced_group& group, bool side) {
    return labeled_partition(group, side);
}

struct grid_group {
    static bool is_valid() { return false; }
    static void sync() { __wb_fail("A grid's sync(), which only two kernels can replace, is called"); }
    static __wb_u64 num_blocks() { return __wb_u64(gridDim.x) * gridDim.y * gridDim.z; }
    static __wb_u64 block_rank() {
        return (__wb_u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static __wb_u64 size() { return num_blocks() * thread_block::size(); }
    static __wb_u64 num_threads() { return size(); }
    static __wb_u64 thread_rank() { return block_rank() * thread_block::size() + __wb_rank(); }
    static dim3 block_index() { return blockIdx; }
    static dim3 dim_blocks() { return gridDim; }
    static dim3 group_dim() { return gridDim; }
};
inline grid_group this_grid() { return {}; }

template <class Group> void sync(const Group& group) { group.sync(); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

}  // namespace cooperative_groups
