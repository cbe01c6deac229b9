; What instrumenting.py calls. These are in IR so that they are inlined; the rest is in blocks.c.

@wb_current = external thread_local global ptr

declare void @__wb_stray(ptr, i32, i32, i64, i64) cold noreturn nounwind
declare void @__wb_fail(ptr, i32, ptr) cold noreturn nounwind
declare void @__wb_poll(ptr, i32) cold nounwind memory(inaccessiblemem: readwrite)
declare i32 @__wb_find(ptr, i32, ptr, i64) nounwind
declare void @__wb_check(ptr, i32, i32, ptr, i64, i32, i32) nounwind
declare ptr @__wb_enter(ptr, i32, i64) nounwind
declare ptr @__wb_frame(ptr, i32, i64) nounwind
declare void @__wb_fence(ptr, i32) nounwind
declare void @__wb_vote(ptr, i32, i32) nounwind
declare i32 @__wb_tally(ptr, i32) nounwind
declare void @__wb_offer(ptr, i32, i32, i64) nounwind
declare i32 @__wb_present(ptr, i32) nounwind
declare i32 @__wb_votes(ptr, i32) nounwind
declare i64 @__wb_offered(ptr, i32, i32) nounwind
declare i64 @__wb_nanoseconds(ptr, i32) nounwind
declare i32 @__wb_printf(ptr, i32, ptr, ...) nounwind

; The pointer that is a struct's word of this number, and stays as it is while a thread runs.
define internal ptr @wb.field(ptr %struct, i64 %word) alwaysinline {
  %at = getelementptr ptr, ptr %struct, i64 %word
  %field = load ptr, ptr %at, !invariant.load !{}
  ret ptr %field
}

define internal ptr @wb.argument(ptr %block, i32 %index) alwaysinline {
  %arguments = call ptr @wb.field(ptr %block, i64 2)
  %word = zext i32 %index to i64
  %argument = call ptr @wb.field(ptr %arguments, i64 %word)
  ret ptr %argument
}

define internal ptr @wb.array(ptr %block, i32 %index) alwaysinline {
  %objects = call ptr @wb.field(ptr %block, i64 1)
  %object = getelementptr [5 x i64], ptr %objects, i32 %index
  %base = call ptr @wb.field(ptr %object, i64 0)
  ret ptr %base
}

define internal i64 @wb.index(ptr %block, i64 %index) alwaysinline {
  ret i64 %index
}

define internal i64 @wb.size(ptr %block, i64 %index) alwaysinline {
  %objects = call ptr @wb.field(ptr %block, i64 1)
  %at = getelementptr [5 x i64], ptr %objects, i64 %index, i64 1
  %size = load i64, ptr %at, !invariant.load !{}
  ret i64 %size
}

; One comparison does for both ends, since an offset before the start is a huge unsigned number.
define internal void @wb.bound(ptr %thread, i32 %site, i32 %object, ptr %base, i64 %size, ptr %pointer, i64 %bytes) alwaysinline {
  %start = ptrtoint ptr %base to i64
  %address = ptrtoint ptr %pointer to i64
  %offset = sub i64 %address, %start
  %beyond = add i64 %size, 1
  %limit = call i64 @llvm.usub.sat.i64(i64 %beyond, i64 %bytes)
  %fits = icmp ult i64 %offset, %limit
  br i1 %fits, label %inside, label %outside
outside:
  call void @__wb_stray(ptr %thread, i32 %site, i32 %object, i64 %offset, i64 %bytes)
  unreachable
inside:
  ret void
}

define internal void @wb.require(ptr %thread, i32 %site, i1 %holds) alwaysinline {
  br i1 %holds, label %yes, label %no
no:
  call void @__wb_fail(ptr %thread, i32 %site, ptr null)
  unreachable
yes:
  ret void
}

; Count a pass through a loop. Say whether other threads should get a turn, if it waits for them.
define internal i1 @wb.tick(ptr %thread, i32 %site, ptr %fuel) alwaysinline {
  %before = load i32, ptr %fuel
  %count = add i32 %before, 1
  store i32 %count, ptr %fuel
  %low = and i32 %count, 4095
  %is_due = icmp eq i32 %low, 0
  br i1 %is_due, label %ask, label %done
ask:
  call void @__wb_poll(ptr %thread, i32 %site)
  br label %done
done:
  %lowest = and i32 %count, 7
  %is_turn = icmp eq i32 %lowest, 0
  ret i1 %is_turn
}

define internal void @wb.leave(ptr %thread, ptr %local) alwaysinline {
  %top = getelementptr ptr, ptr %thread, i64 4
  store ptr %local, ptr %top
  ret void
}
