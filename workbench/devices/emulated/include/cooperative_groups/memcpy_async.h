// The group's threads copy at once, each its share, so waiting for the copy is a barrier.
#pragma once
#include "cooperative_groups.h"

namespace cooperative_groups {

template <class Group> void memcpy_async(const Group& group, void* to, const void* from, size_t bytes) {
    for (size_t at = group.thread_rank(); at < bytes; at += group.size())
        ((char*)to)[at] = ((const char*)from)[at];
}
template <class Group, class T>
void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
    memcpy_async(group, to, from, min(room, count) * sizeof(T));
}
template <class Group> void wait(const Group& group) { group.sync(); }
template <unsigned, class Group> void wait_prior(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
