#pragma once
#include "cooperative_groups.h"

namespace cooperative_groups {

#define __WB_OPERATION(name, value) \
    template <class T> struct name { T operator()(T a, T b) const { return value; } };
__WB_OPERATION(plus, a + b) __WB_OPERATION(less, b < a ? b : a) __WB_OPERATION(greater, a < b ? b : a)
__WB_OPERATION(bit_and, a & b) __WB_OPERATION(bit_or, a | b) __WB_OPERATION(bit_xor, a ^ b)

template <class T, class Op = plus<T>> T inclusive_scan(const coalesced_group& group, T value, Op op = {}) {
    for (unsigned by = 1; by < group.size(); by *= 2) {
        T earlier = group.shfl_up(value, by);
        if (group.thread_rank() >= by) value = op(earlier, value);
    }
    return value;
}
template <class T, class Op = plus<T>> T exclusive_scan(const coalesced_group& group, T value, Op op = {}) {
    T earlier = group.shfl_up(inclusive_scan(group, value, op), 1);
    return group.thread_rank() ? earlier : T{};
}

}  // namespace cooperative_groups
