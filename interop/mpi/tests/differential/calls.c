/* A row for each check on epochs, assertions, arguments, attachments and hints. */
#include "rows.h"

#define PUT MPI_Put(from, 1, MPI_INT, other, there, 1, MPI_INT, win)
#define GET MPI_Get(got, 1, MPI_INT, other, there + 8, 1, MPI_INT, win)
#define ADD MPI_Accumulate(from, 1, MPI_INT, other, there + 4, 1, MPI_INT, MPI_SUM, win)
#define FENCE MPI_Win_fence(0, win)
#define LOCK(target) MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win)
#define UNLOCK(target) MPI_Win_unlock(target, win)
#define LOCK_ALL MPI_Win_lock_all(0, win)
#define UNLOCK_ALL MPI_Win_unlock_all(win)
#define POST MPI_Win_post(peer, 0, win)
#define START MPI_Win_start(peer, 0, win)
#define COMPLETE MPI_Win_complete(win)
#define WAIT MPI_Win_wait(win)
#define LOCKED(call) TRY(LOCK_ALL), TRY(call), TRY(UNLOCK_ALL)
#define SYNC_ROW(name, ...) ROW(name, USUAL, __VA_ARGS__)
#define CALL_ROW(name, call) ROW(name, USUAL, LOCKED(call))

static MPI_Request request;
static MPI_Aint bytes;
static int number, flag;
static void *address;

/* ---- Epochs ---- */

SYNC_ROW(put_without_epoch, TRY(PUT))
SYNC_ROW(get_without_epoch, TRY(GET))
SYNC_ROW(accumulate_without_epoch, TRY(ADD))
SYNC_ROW(swap_without_epoch, TRY(MPI_Compare_and_swap(from, &(int){101}, got, MPI_INT, other, 4, win)))
SYNC_ROW(put_before_first_fence, TRY(PUT), TRY(FENCE))
SYNC_ROW(put_after_last_fence, TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win)), TRY(PUT), TRY(FENCE))
SYNC_ROW(put_after_unlock, LOCKED(GET), TRY(PUT))
SYNC_ROW(put_after_fence_and_unlock, TRY(FENCE), LOCKED(GET), TRY(PUT), TRY(FENCE))
SYNC_ROW(put_to_unlocked_rank, TRY(LOCK(rank)), TRY(PUT), MPI_Win_flush(other, win), TRY(UNLOCK(rank)))
SYNC_ROW(put_outside_start_group, TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(PUT), TRY(COMPLETE))
SYNC_ROW(empty_put_without_epoch, TRY(MPI_Put(from, 0, MPI_INT, other, 0, 0, MPI_INT, win)))
SYNC_ROW(put_to_no_one_without_epoch, TRY(MPI_Put(from, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win)))
SYNC_ROW(request_in_fence_epoch, TRY(FENCE), request = MPI_REQUEST_NULL,
         TRY(MPI_Rget(got, 1, MPI_INT, other, 0, 1, MPI_INT, win, &request)), MPI_Wait(&request, MPI_STATUS_IGNORE), FENCE)
SYNC_ROW(flush_without_epoch, TRY(MPI_Win_flush(other, win)))
SYNC_ROW(flush_all_without_epoch, TRY(MPI_Win_flush_all(win)))
SYNC_ROW(flush_local_without_epoch, TRY(MPI_Win_flush_local(other, win)))
SYNC_ROW(flush_local_all_without_epoch, TRY(MPI_Win_flush_local_all(win)))
SYNC_ROW(flush_in_fence_epoch, TRY(FENCE), TRY(GET), TRY(MPI_Win_flush(other, win)), TRY(FENCE))
SYNC_ROW(flush_of_unlocked_rank, TRY(LOCK(rank)), TRY(MPI_Win_flush(other, win)), TRY(UNLOCK(rank)))
SYNC_ROW(sync_without_epoch, TRY(MPI_Win_sync(win)))
SYNC_ROW(unlock_without_lock, TRY(UNLOCK(other)))
SYNC_ROW(unlock_all_without_lock, TRY(UNLOCK_ALL))
SYNC_ROW(unlock_of_lock_all, TRY(LOCK_ALL), TRY(UNLOCK(other)), TRY(UNLOCK(rank)))
SYNC_ROW(unlock_all_of_locks, TRY(LOCK(0)), TRY(LOCK(1)), TRY(UNLOCK_ALL))
SYNC_ROW(lock_twice, TRY(LOCK(other)), TRY(LOCK(other)), UNLOCK(other))
SYNC_ROW(lock_in_lock_all, LOCKED(LOCK(other)))
SYNC_ROW(lock_all_twice, LOCKED(LOCK_ALL))
SYNC_ROW(lock_all_in_lock, TRY(LOCK(other)), TRY(LOCK_ALL))
SYNC_ROW(lock_after_fence, TRY(FENCE), LOCKED(PUT))
SYNC_ROW(lock_in_used_fence_epoch, TRY(FENCE), TRY(GET), TRY(LOCK(other)), TRY(PUT), TRY(UNLOCK(other)), TRY(FENCE))
SYNC_ROW(lock_all_in_used_fence_epoch, TRY(FENCE), TRY(GET), LOCKED(PUT), TRY(FENCE))
SYNC_ROW(lock_in_start, TRY(POST), TRY(START), TRY(LOCK(other)), UNLOCK(other), COMPLETE, WAIT)
SYNC_ROW(lock_in_post, TRY(MPI_Win_post(MPI_GROUP_EMPTY, 0, win)), LOCKED(PUT), TRY(WAIT))
SYNC_ROW(fence_in_lock, TRY(LOCK(other)), TRY(PUT), TRY(FENCE), TRY(GET), TRY(UNLOCK(other)))
SYNC_ROW(fence_in_lock_all, TRY(LOCK_ALL), TRY(PUT), TRY(FENCE), TRY(GET), TRY(UNLOCK_ALL))
SYNC_ROW(fence_in_post, TRY(MPI_Win_post(MPI_GROUP_EMPTY, 0, win)), TRY(FENCE), TRY(WAIT))
SYNC_ROW(fence_in_start, TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(FENCE), TRY(COMPLETE))
SYNC_ROW(noprecede_after_operation, TRY(FENCE), TRY(PUT), TRY(MPI_Win_fence(MPI_MODE_NOPRECEDE, win)), TRY(FENCE))
SYNC_ROW(start_in_lock_all, TRY(LOCK_ALL), TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(COMPLETE), TRY(UNLOCK_ALL))
SYNC_ROW(start_in_used_fence_epoch, TRY(FENCE), TRY(GET), TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(COMPLETE), FENCE)
SYNC_ROW(start_twice, TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)))
SYNC_ROW(post_twice, TRY(MPI_Win_post(MPI_GROUP_EMPTY, 0, win)), TRY(MPI_Win_post(MPI_GROUP_EMPTY, 0, win)))
SYNC_ROW(complete_without_start, TRY(COMPLETE))
SYNC_ROW(wait_without_post, TRY(WAIT))
SYNC_ROW(test_without_post, TRY(MPI_Win_test(win, &flag)))

/* The memory may be gone after this. */
static int free_window(void) { return mine = from, MPI_Win_free(&win); }
SYNC_ROW(free_in_used_fence_epoch, TRY(FENCE), TRY(PUT), TRY(free_window()))
SYNC_ROW(free_in_lock, TRY(LOCK(other)), TRY(free_window()))
SYNC_ROW(free_in_lock_all, TRY(LOCK_ALL), TRY(free_window()))
SYNC_ROW(free_in_post, TRY(MPI_Win_post(MPI_GROUP_EMPTY, 0, win)), TRY(free_window()))
SYNC_ROW(free_in_start, TRY(MPI_Win_start(MPI_GROUP_EMPTY, 0, win)), TRY(free_window()))

/* ---- Assertions ---- */

SYNC_ROW(fence_with_nocheck, TRY(MPI_Win_fence(MPI_MODE_NOCHECK, win)))
SYNC_ROW(fence_with_unknown_bit, TRY(MPI_Win_fence(1 << 30, win)))
SYNC_ROW(lock_with_nostore, TRY(MPI_Win_lock(MPI_LOCK_SHARED, other, MPI_MODE_NOSTORE, win)), UNLOCK(other))
SYNC_ROW(lock_all_with_noprecede, TRY(MPI_Win_lock_all(MPI_MODE_NOPRECEDE, win)), UNLOCK_ALL)
SYNC_ROW(lock_all_with_lock_type, TRY(MPI_Win_lock_all(MPI_LOCK_SHARED, win)), UNLOCK_ALL)
SYNC_ROW(post_with_noprecede, TRY(MPI_Win_post(MPI_GROUP_EMPTY, MPI_MODE_NOPRECEDE, win)))
SYNC_ROW(start_with_nostore, TRY(MPI_Win_start(MPI_GROUP_EMPTY, MPI_MODE_NOSTORE, win)))
SYNC_ROW(lock_of_unknown_type, TRY(MPI_Win_lock(77, other, 0, win)))
SYNC_ROW(lock_of_no_one, TRY(LOCK(MPI_PROC_NULL)), TRY(UNLOCK(MPI_PROC_NULL)))
SYNC_ROW(lock_of_absent_rank, TRY(LOCK(2)))
SYNC_ROW(post_to_null_group, TRY(MPI_Win_post(MPI_GROUP_NULL, 0, win)))

/* ---- Counts, displacements and datatypes ---- */

static MPI_Datatype pairs(int is_committed) {
    MPI_Datatype type;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    if (is_committed) MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype mixed(void) {
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &type);
    return MPI_Type_commit(&type), type;
}

static MPI_Datatype single(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(1, MPI_INT, &type);
    return MPI_Type_commit(&type), type;
}

static MPI_Datatype shifted(MPI_Aint by) {
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(1, 1, &by, MPI_INT, &type);
    return MPI_Type_commit(&type), type;
}

static void never_called(void *in, void *out, int *count, MPI_Datatype *type) { (void)in, (void)out, (void)count, (void)type; }
static MPI_Op own_op(void) {
    MPI_Op op;
    return MPI_Op_create(never_called, 1, &op), op;
}

#define INTS(count) count, MPI_INT
#define AT(displacement) other, there + (displacement)
CALL_ROW(put_shorter_than_target, MPI_Put(from, INTS(2), AT(0), INTS(4), win))
CALL_ROW(put_longer_than_target, MPI_Put(from, INTS(4), AT(0), INTS(2), win))
CALL_ROW(get_shorter_than_target, MPI_Get(got, INTS(2), AT(0), INTS(4), win))
CALL_ROW(get_longer_than_target, MPI_Get(got, INTS(4), AT(0), INTS(2), win))
CALL_ROW(accumulate_shorter_than_target, MPI_Accumulate(from, INTS(2), AT(0), INTS(4), MPI_SUM, win))
CALL_ROW(accumulate_longer_than_target, MPI_Accumulate(from, INTS(4), AT(0), INTS(2), MPI_SUM, win))
CALL_ROW(operand_shorter_than_target, MPI_Get_accumulate(from, INTS(2), got, INTS(4), AT(0), INTS(4), MPI_SUM, win))
CALL_ROW(operand_empty, MPI_Get_accumulate(from, INTS(0), got, INTS(4), AT(0), INTS(4), MPI_SUM, win))
CALL_ROW(result_longer_than_target, MPI_Get_accumulate(from, INTS(2), got, INTS(4), AT(0), INTS(2), MPI_SUM, win))
CALL_ROW(fetch_in_place, MPI_Fetch_and_op(got, got, MPI_INT, AT(0), MPI_SUM, win))
CALL_ROW(swap_into_expected, MPI_Compare_and_swap(from, got, got, MPI_INT, AT(0), win))
CALL_ROW(put_as_bytes, MPI_Put(from, INTS(2), AT(0), 8, MPI_BYTE, win))
CALL_ROW(put_as_floats, MPI_Put(from, INTS(2), AT(0), 2, MPI_FLOAT, win))
CALL_ROW(put_of_uncommitted_type, MPI_Put(from, INTS(2), AT(0), 1, pairs(0), win))
CALL_ROW(put_of_null_type, MPI_Put(from, 1, MPI_DATATYPE_NULL, AT(0), INTS(1), win))
CALL_ROW(put_of_negative_count, MPI_Put(from, INTS(-1), AT(0), INTS(-1), win))
CALL_ROW(put_to_absent_rank, MPI_Put(from, INTS(1), 2, 0, INTS(1), win))
CALL_ROW(empty_put_from_null, MPI_Put(NULL, INTS(0), AT(0), INTS(0), win))
CALL_ROW(empty_put_past_the_end, MPI_Put(from, INTS(0), AT(4 * BYTES), INTS(0), win))
CALL_ROW(empty_put_at_negative_place, MPI_Put(from, INTS(0), AT(-4), INTS(0), win))
CALL_ROW(empty_put_to_long_target, MPI_Put(from, INTS(0), AT(0), INTS(BYTES), win))
CALL_ROW(short_put_to_long_target, MPI_Put(from, INTS(1), AT(BYTES - 4), INTS(2), win))
CALL_ROW(negative_place_shifted_back, MPI_Put(from, INTS(1), AT(-4), 1, shifted(8), win))
CALL_ROW(late_place_shifted_back, MPI_Put(from, INTS(1), AT(BYTES + 4), 1, shifted(-8), win))
CALL_ROW(misaligned_accumulate, MPI_Accumulate(from, INTS(2), AT(1), INTS(2), MPI_SUM, win))
CALL_ROW(misaligned_fetch, MPI_Fetch_and_op(from, got, MPI_INT, AT(2), MPI_SUM, win))
CALL_ROW(accumulate_as_unsigned, MPI_Accumulate(from, INTS(2), AT(0), 2, MPI_UNSIGNED, MPI_SUM, win))
CALL_ROW(accumulate_as_floats, MPI_Accumulate(from, INTS(2), AT(0), 2, MPI_FLOAT, MPI_SUM, win))
CALL_ROW(replace_as_bytes, MPI_Accumulate(from, INTS(2), AT(0), 8, MPI_BYTE, MPI_REPLACE, win))
CALL_ROW(replace_of_mixed_type, MPI_Accumulate(from, 1, mixed(), AT(0), 1, mixed(), MPI_REPLACE, win))
CALL_ROW(read_of_mixed_type, MPI_Get_accumulate(NULL, INTS(0), got, 1, mixed(), AT(0), 1, mixed(), MPI_NO_OP, win))
CALL_ROW(result_as_bytes, MPI_Get_accumulate(from, INTS(2), got, 8, MPI_BYTE, AT(0), INTS(2), MPI_SUM, win))
CALL_ROW(sum_of_mixed_type, MPI_Accumulate(from, 1, mixed(), AT(0), 1, mixed(), MPI_SUM, win))
CALL_ROW(accumulate_with_no_op, MPI_Accumulate(from, INTS(1), AT(0), INTS(1), MPI_NO_OP, win))
CALL_ROW(accumulate_with_own_op, MPI_Accumulate(from, INTS(1), AT(0), INTS(1), own_op(), win))
CALL_ROW(fetch_of_derived_type, MPI_Fetch_and_op(from, got, single(), AT(0), MPI_SUM, win))
CALL_ROW(swap_of_derived_type, MPI_Compare_and_swap(from, &(int){100}, got, single(), AT(0), win))
CALL_ROW(strided_accumulate, MPI_Accumulate(from, INTS(2), AT(0), 1, pairs(1), MPI_SUM, win))

/* ---- Attachments ---- */

#define SETTLED(call) TRY(call), MPI_Barrier(WORLD)
ROW(get_never_attached, DYNAMIC, mine[BYTES / 4] = 7, MPI_Barrier(WORLD), LOCKED(MPI_Get(got, INTS(1), AT(BYTES), INTS(1), win)))
ROW(put_after_detach, DYNAMIC, SETTLED(MPI_Win_detach(win, mine)), LOCKED(PUT))
ROW(accumulate_after_detach, DYNAMIC, SETTLED(MPI_Win_detach(win, mine)), LOCKED(ADD))
ROW(get_past_a_region, DYNAMIC, LOCKED(MPI_Get(got, INTS(2), AT(BYTES - 4), INTS(2), win)))
ROW(get_across_regions, DYNAMIC, SETTLED(MPI_Win_attach(win, mine + BYTES / 4, 8)),
    LOCKED(MPI_Get(got, INTS(2), AT(BYTES - 4), INTS(2), win)))
ROW(attach_twice, DYNAMIC, SETTLED(MPI_Win_attach(win, mine, BYTES)), LOCKED(PUT))
ROW(attach_twice_detach_once, DYNAMIC, TRY(MPI_Win_attach(win, mine, BYTES)), SETTLED(MPI_Win_detach(win, mine)), LOCKED(PUT))
ROW(attach_overlapping, DYNAMIC, SETTLED(MPI_Win_attach(win, mine + 2, BYTES)), LOCKED(PUT))
ROW(attach_nothing, DYNAMIC, TRY(MPI_Win_attach(win, got, 0)), TRY(MPI_Win_detach(win, got)))
ROW(attach_nothing_inside_a_region, DYNAMIC, SETTLED(MPI_Win_attach(win, mine, 0)), LOCKED(PUT))
ROW(attach_null, DYNAMIC, TRY(MPI_Win_attach(win, NULL, 0)), TRY(MPI_Win_detach(win, NULL)))
ROW(attach_negative_size, DYNAMIC, TRY(MPI_Win_attach(win, got, -4)))
ROW(detach_never_attached, DYNAMIC, TRY(MPI_Win_detach(win, got)))
ROW(attach_to_static_window, USUAL, TRY(MPI_Win_attach(win, got, 4)))
ROW(detach_from_static_window, USUAL, TRY(MPI_Win_detach(win, got)))
ROW(query_of_any_window, STATIC | DYNAMIC, TRY(MPI_Win_shared_query(win, rank, &bytes, &number, &address)))

/* ---- Places for results ---- */

#define NULL_ROW(name, call) ROW(null_##name, SHARED, TRY(call))
static char text[MPI_MAX_OBJECT_NAME];
NULL_ROW(group, MPI_Win_get_group(win, NULL))
NULL_ROW(info, MPI_Win_get_info(win, NULL))
NULL_ROW(name, MPI_Win_get_name(win, NULL, &number))
NULL_ROW(name_length, MPI_Win_get_name(win, text, NULL))
NULL_ROW(new_name, MPI_Win_set_name(win, NULL))
NULL_ROW(errhandler, MPI_Win_get_errhandler(win, NULL))
NULL_ROW(attribute, MPI_Win_get_attr(win, MPI_WIN_BASE, NULL, &flag))
NULL_ROW(attribute_flag, MPI_Win_get_attr(win, MPI_WIN_BASE, &address, NULL))
NULL_ROW(query_size, MPI_Win_shared_query(win, 0, NULL, &number, &address))
NULL_ROW(query_unit, MPI_Win_shared_query(win, 0, &bytes, NULL, &address))
NULL_ROW(query_base, MPI_Win_shared_query(win, 0, &bytes, &number, NULL))
NULL_ROW(test_flag, (MPI_Win_post(MPI_GROUP_EMPTY, 0, win), MPI_Win_test(win, NULL)))
NULL_ROW(request, (LOCK_ALL, MPI_Rput(from, INTS(1), AT(0), INTS(1), win, NULL)))
NULL_ROW(window, MPI_Win_create(got, 4, 1, MPI_INFO_NULL, WORLD, NULL))
NULL_ROW(dynamic_window, MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, NULL))
NULL_ROW(allocated_base, MPI_Win_allocate(4, 1, MPI_INFO_NULL, WORLD, NULL, &win))
NULL_ROW(memory, MPI_Alloc_mem(4, MPI_INFO_NULL, NULL))
NULL_ROW(freed_window, MPI_Win_free(NULL))
NULL_ROW(origin, (LOCK_ALL, MPI_Put(NULL, INTS(1), AT(0), INTS(1), win)))

/* ---- Creation and hints ---- */

#define ONCE(name, ...) ROW(name, ALLOCATE, __VA_ARGS__)
ONCE(create_with_unit_zero, TRY(MPI_Win_create(got, 4, 0, MPI_INFO_NULL, WORLD, &win)))
ONCE(create_nothing_with_unit_zero, TRY(MPI_Win_create(NULL, 0, 0, MPI_INFO_NULL, WORLD, &win)))
ONCE(create_with_negative_size, TRY(MPI_Win_create(got, -4, 1, MPI_INFO_NULL, WORLD, &win)))
ONCE(create_over_null, TRY(MPI_Win_create(NULL, 8, 1, MPI_INFO_NULL, WORLD, &win)))
ONCE(create_over_all_addresses, MPI_Get_address(mine, &there),
     MPI_Sendrecv_replace(&there, 1, MPI_AINT, other, 0, other, 0, WORLD, MPI_STATUS_IGNORE),
     TRY(MPI_Win_create(MPI_BOTTOM, INTPTR_MAX, 1, MPI_INFO_NULL, WORLD, &win)), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN),
     LOCKED(PUT))
ONCE(create_on_null_communicator, TRY(MPI_Win_create(got, 4, 1, MPI_INFO_NULL, MPI_COMM_NULL, &win)))
ONCE(alloc_nothing, TRY(MPI_Alloc_mem(0, MPI_INFO_NULL, &address)), TRY(MPI_Free_mem(address)))
ONCE(alloc_negative_size, TRY(MPI_Alloc_mem(-1, MPI_INFO_NULL, &address)))
ONCE(free_null, TRY(MPI_Free_mem(NULL)))
ONCE(free_memory_under_a_window, TRY(MPI_Alloc_mem(64, MPI_INFO_NULL, &address)),
     TRY(MPI_Win_create(address, 64, 1, MPI_INFO_NULL, WORLD, &win)), TRY(MPI_Free_mem(address)), TRY(MPI_Win_free(&win)))
ONCE(set_null_info, TRY(MPI_Win_set_info(win, MPI_INFO_NULL)))
ONCE(delete_absent_attribute, MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &number, NULL),
     TRY(MPI_Win_delete_attr(win, number)))

static const char *const hints[][2] = {
    {"no_locks", "true"}, {"no_locks", "maybe"}, {"accumulate_ordering", "none"}, {"accumulate_ordering", "rar,oops"},
    {"accumulate_ops", "same_op"}, {"same_size", "true"}, {"same_disp_unit", "true"}, {"alloc_shared_noncontig", "true"},
    {"mpi_accumulate_granularity", "8"}, {"mpi_memory_alloc_kinds", "system"}, {"mpi_assert_memory_alloc_kinds", "system"},
    {"mpi_minimum_memory_alignment", "1"}, {"mpi_minimum_memory_alignment", "48"}, {"mpi_minimum_memory_alignment", "65536"},
    {"alloc_shm", "true"}, {"which_accumulate_ops", "sum"}, {"blocking_fence", "true"}, {"acc_single_intrinsic", "true"}};

/* A window with the hint, of sizes and units that differ, is used in ways that the hint may rule out. */
static void with_hint(int index) {
    MPI_Info info;
    MPI_Win usual = win;
    int *base;
    MPI_Info_create(&info), MPI_Info_set(info, hints[index][0], hints[index][1]);
    int code = MPI_Win_allocate(16 + 8 * rank, 1 + rank, info, WORLD, &base, &win);
    TRY(code);
    if (code == MPI_SUCCESS) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        *base = 5, MPI_Barrier(WORLD);
        LOCKED(MPI_Get(got, INTS(1), AT(0), INTS(1), win));
        TRY(MPI_Win_set_info(win, info)), TRY(LOCK(other)), TRY(UNLOCK(other)), TRY(MPI_Win_free(&win));
    }
    MPI_Info_free(&info), win = usual;
}

/* The row fails if the window does not report the hint, so Transom has to report what its host does. */
static void report_hint(int index) {
    MPI_Info info, reported;
    MPI_Win hinted;
    MPI_Info_create(&info), MPI_Info_set(info, hints[index][0], hints[index][1]);
    if (MPI_Win_allocate_shared(8, 1, info, WORLD, &address, &hinted) != MPI_SUCCESS) return note(MPI_ERR_INFO);
    MPI_Win_get_info(hinted, &reported);
    MPI_Info_get(reported, hints[index][0], sizeof text - 1, text, &flag);
    if (!flag || strcmp(text, hints[index][1])) note(MPI_ERR_INFO);
    MPI_Info_free(&info), MPI_Info_free(&reported), MPI_Win_free(&hinted);
}

static const char *const given_keys[] = {
    "no_locks", "accumulate_ordering", "accumulate_ops", "same_size", "same_disp_unit", "alloc_shared_noncontig",
    "mpi_memory_alloc_kinds", "mpi_accumulate_granularity", "mpi_minimum_memory_alignment", "alloc_shm"};

static void gives_key(int index) {
    MPI_Info reported;
    MPI_Win_get_info(win, &reported);
    MPI_Info_get(reported, given_keys[index], sizeof text - 1, text, &flag);
    MPI_Info_free(&reported), note(flag ? MPI_SUCCESS : MPI_ERR_INFO);
}

/* Likewise, it fails unless all of several allocations are aligned to `1 << (argument / 4)`. */
static void alignment(int argument) {
    MPI_Info info;
    MPI_Win windows[3];
    int way = argument % 4, is_aligned = 1;
    MPI_Info_create(&info), MPI_Info_set(info, "alloc_shared_noncontig", way == 2 ? "true" : "false");
    for (int k = 0; k < LENGTH(windows); k++) {
        if (way == 0) MPI_Win_allocate(4096 << 4 * k, 1, MPI_INFO_NULL, WORLD, &address, windows + k);
        else if (way < 3) MPI_Win_allocate_shared(4096 << 4 * k, 1, info, WORLD, &address, windows + k);
        else MPI_Alloc_mem(4096 << 4 * k, MPI_INFO_NULL, &address);
        is_aligned &= (uintptr_t)address % (1 << argument / 4) == 0;
    }
    for (int k = 0; way < 3 && k < LENGTH(windows); k++) MPI_Win_free(windows + k);
    MPI_Info_free(&info), note(is_aligned ? MPI_SUCCESS : MPI_ERR_BASE);
}

__attribute__((constructor)) static void add_hints(void) {
    const char *ways[] = {"window", "shared", "noncontiguous", "memory"};
    char name[64];
    for (int k = 0; k < 2 * LENGTH(hints); k++) {
        int index = k % LENGTH(hints), is_report = k >= LENGTH(hints);
        snprintf(name, sizeof name, "%s:%s=%s", is_report ? "report" : "hint", hints[index][0], hints[index][1]);
        add_row(name, ALLOCATE, is_report ? report_hint : with_hint, index);
    }
    for (int k = 0; k < LENGTH(given_keys); k++) {
        snprintf(name, sizeof name, "gives:%s", given_keys[k]);
        add_row(name, ALLOCATE, gives_key, k);
    }
    for (int way = 0; way < LENGTH(ways); way++) {
        for (int bits = 6; bits <= 12; bits += 6) {
            snprintf(name, sizeof name, "aligned:%s:%d", ways[way], 1 << bits);
            add_row(name, ALLOCATE, alignment, 4 * bits + way);
        }
    }
}
