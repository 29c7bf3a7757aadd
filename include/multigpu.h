// multigpu: use all the GPUs of one machine. The manual is docs/c.md.
//
// Any function may be called from any thread. A pointer must lead to as many elements as the call
// says. NULL pointers and stale handles are errors. Callbacks must not throw.
//
// Generated from src/capi by `MULTIGPU_RECORD=1 cargo test --features capi header`.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The outcome of a call.
typedef enum {
  MULTIGPU_OK = 0,
  // The call makes no sense: a null pointer, a stale handle, a wrong length and so on.
  MULTIGPU_INVALID = 1,
  MULTIGPU_NO_GPU = 2,
  MULTIGPU_OUT_OF_MEMORY = 3,
  // A module cannot be compiled or loaded, or lacks the name.
  MULTIGPU_MODULE = 4,
  // A card has faulted, and is of no more use to this process.
  MULTIGPU_FAULT = 5,
  // A callback did not return 0.
  MULTIGPU_CALLBACK = 6,
  MULTIGPU_TIMEOUT = 7,
  MULTIGPU_FULL = 8,
  // The runtime has been released, or belongs to the parent process.
  MULTIGPU_CLOSED = 9,
  MULTIGPU_OTHER = 10,
} multigpu_status;

// A runtime, array, module, kernel or pending result. 0 is none.
typedef uint64_t multigpu_handle;

// What work does with a view.
typedef int multigpu_mode;

// `len` elements of an array, from `start` on. They may cross shards.
typedef struct {
  multigpu_handle array;
  size_t start;
  size_t len;
  multigpu_mode mode;
} multigpu_view;

// One launch's worth of pairs. Both views lie on `device`, and last until the callback returns.
typedef struct {
  size_t device;
  multigpu_view home;
  // Empty if the home records meet each other.
  multigpu_view visitor;
  // Where they start in the whole array, in elements.
  size_t home_offset;
  size_t visitor_offset;
} multigpu_meeting;

// Launches a kernel for a meeting, and does not wait. Anything but 0 is a failure.
typedef int (*multigpu_meet)(void *user, const multigpu_meeting *meeting);

// The type of an array's elements. A struct is a row of bytes.
typedef int multigpu_type;

// The number at byte `offset` of each record.
typedef struct {
  multigpu_type kind;
  size_t offset;
  bool descending;
  // NULL, or two numbers of the key's type: the first and the last key to drop.
  const void *dropped;
} multigpu_key;

// Does a job on a device. Several run at once, on threads of the library, and may wait. Return the
// status of a call that failed: a job that lacks memory is tried again.
typedef int (*multigpu_job)(void *user, size_t device, size_t job);

// Is called on the caller's thread for each finished job, in order. Anything but 0 cancels the rest.
typedef int (*multigpu_merge)(void *user, size_t job);

// The sources and the targets of a collective, all of one type.
typedef struct {
  const multigpu_view *from;
  size_t from_count;
  const multigpu_view *to;
  size_t to_count;
} multigpu_parts;

typedef int multigpu_op;

// How much of one device a runtime takes. A field that is 0 keeps its default.
typedef struct {
  uint64_t memory_limit;
  uint64_t headroom;
  double weight;
  uint8_t priority;
} multigpu_device_options;

typedef struct {
  char name[64];
  size_t multiprocessors;
  uint64_t memory_bytes;
  uint64_t used_bytes;
  uint64_t available_bytes;
  // Whether a display's watchdog kills long kernels.
  bool watchdog;
  bool simulated;
} multigpu_device_info;

// A size that is 0 in y or z counts as 1.
typedef struct {
  size_t blocks[3];
  size_t threads[3];
  size_t shared_bytes;
} multigpu_grid;

// The `bytes` at `value`, or if that is NULL, a view.
typedef struct {
  const void *value;
  size_t bytes;
  multigpu_view view;
} multigpu_argument;

// Enqueues work in `stream`, a `cudaStream_t` that is NULL on a simulated device, on the device
// pointers of the views. It must not call this library. Anything but 0 is a failure.
typedef int (*multigpu_enqueue)(void *user, void *stream, void *const *pointers);

// Is told how work has ended. `multigpu_message` has the text of a failure.
typedef void (*multigpu_completion)(void *user, multigpu_status status);

#define MULTIGPU_BYTE 0

#define MULTIGPU_I32 1

#define MULTIGPU_U32 2

#define MULTIGPU_I64 3

#define MULTIGPU_U64 4

#define MULTIGPU_F32 5

#define MULTIGPU_F64 6

#define MULTIGPU_READ 0

#define MULTIGPU_WRITE 1

#define MULTIGPU_OVERWRITE 2

#define MULTIGPU_SHARED 3

#define MULTIGPU_SUM 0

#define MULTIGPU_MIN 1

#define MULTIGPU_MAX 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Lets all records of a sharded array meet: once each pair, or else on the devices of both.
multigpu_status multigpu_all_pairs(multigpu_handle runtime,
                                   multigpu_handle array,
                                   bool each_pair_once,
                                   multigpu_meet meet,
                                   void *user);

// Sorts the records of a sharded array, stably, into even shards. Ask for its views again after.
multigpu_status multigpu_sort(multigpu_handle array, const multigpu_key *key, size_t *dropped);

// Runs jobs 0 to `count` - 1 on whichever devices are free, and returns when they have ended.
// `merge` may be NULL.
multigpu_status multigpu_map(multigpu_handle runtime,
                             size_t count,
                             multigpu_job job,
                             multigpu_merge merge,
                             void *user);

// Makes a buffer of `len` zeros on a device, or on the host for -1.
multigpu_status multigpu_create_buffer(multigpu_handle runtime,
                                       int home,
                                       multigpu_type kind,
                                       size_t len,
                                       multigpu_handle *array);

// Makes an array of `rows` records of `row_len` zeros, with a shard of whole records on each device.
multigpu_status multigpu_create_sharded(multigpu_handle runtime,
                                        multigpu_type kind,
                                        size_t rows,
                                        size_t row_len,
                                        multigpu_handle *array);

// Gives the view of a whole array.
multigpu_status multigpu_whole(multigpu_handle array, multigpu_mode mode, multigpu_view *view);

// Gives the view of the shard on a device.
multigpu_status multigpu_shard(multigpu_handle array,
                               size_t device,
                               multigpu_mode mode,
                               multigpu_view *view);

// Fills a view from the host, and returns when the elements have left it.
multigpu_status multigpu_upload(const multigpu_view *to, const void *elements);

// Copies a view to the host, and returns when the elements are there.
multigpu_status multigpu_download(const multigpu_view *from, void *elements);

// Queues a copy between views of one type and length, by the best route.
multigpu_status multigpu_copy(const multigpu_view *from, const multigpu_view *to);

// Joins the sources end to end in each target. With one source that is a broadcast, and with one
// target a gather.
multigpu_status multigpu_all_gather(const multigpu_parts *parts);

// Sends `counts[i * to_count + j]` elements from source `i` to target `j`. With one source that is
// a scatter.
multigpu_status multigpu_all_to_all(const multigpu_parts *parts, const size_t *counts);

// Copies each source to the target that lies `by` places further round the list.
multigpu_status multigpu_shift(const multigpu_parts *parts, ptrdiff_t by);

// Combines the sources, element by element, into each target. With one target that is a reduce.
multigpu_status multigpu_all_reduce(multigpu_op op, const multigpu_parts *parts);

// Combines the sources, element by element, and cuts the result into the targets.
multigpu_status multigpu_reduce_scatter(multigpu_op op, const multigpu_parts *parts);

// Combines all elements of a view into one of its type, and waits for that.
multigpu_status multigpu_fold(multigpu_op op, const multigpu_view *view, void *result);

// The dot product of two views, of their type. It waits.
multigpu_status multigpu_dot(const multigpu_view *a, const multigpu_view *b, void *result);

// Opens the devices of `spec`, such as "all", "0,2" or "sim:4". NULL is MULTIGPU_DEVICES, or else
// "auto". The first `count` devices get `options`.
multigpu_status multigpu_open(const char *spec,
                              const multigpu_device_options *options,
                              size_t count,
                              multigpu_handle *runtime);

multigpu_status multigpu_count_devices(multigpu_handle runtime, size_t *count);

multigpu_status multigpu_describe_device(multigpu_handle runtime,
                                         size_t index,
                                         multigpu_device_info *info);

// Gives a device's pooled memory back to the driver.
multigpu_status multigpu_release_memory(multigpu_handle runtime, size_t index);

// Releases any handle, at any time and in any order. A runtime first finishes its queued work.
multigpu_status multigpu_release(multigpu_handle handle);

multigpu_status multigpu_load_ptx(multigpu_handle runtime,
                                  const char *ptx,
                                  multigpu_handle *module);

// Loads a cubin or a fatbin.
multigpu_status multigpu_load_binary(multigpu_handle runtime,
                                     const void *image,
                                     size_t bytes,
                                     multigpu_handle *module);

// Compiles CUDA C++ with NVRTC.
multigpu_status multigpu_load_source(multigpu_handle runtime,
                                     const char *source,
                                     const char *const *options,
                                     size_t count,
                                     multigpu_handle *module);

multigpu_status multigpu_find_kernel(multigpu_handle module,
                                     const char *name,
                                     multigpu_handle *kernel);

// Sets a `__constant__` or `__device__` variable on every device.
multigpu_status multigpu_set_variable(multigpu_handle module,
                                      const char *name,
                                      const void *value,
                                      size_t bytes);

// Queues a kernel, which must keep to its views. Unless `may_wait`, a full queue is MULTIGPU_FULL.
multigpu_status multigpu_launch(multigpu_handle runtime,
                                size_t index,
                                multigpu_handle kernel,
                                const multigpu_grid *grid,
                                const multigpu_argument *arguments,
                                size_t count,
                                bool may_wait);

// Queues a callback for a device's own thread, where its context is current: the door to `<<<>>>`
// and cuFFT. `pending`, unless NULL, gets a handle to wait for what it enqueues.
multigpu_status multigpu_run(multigpu_handle runtime,
                             size_t index,
                             const multigpu_view *views,
                             size_t count,
                             multigpu_enqueue enqueue,
                             void *user,
                             multigpu_handle *pending);

// The message of this thread's last call that failed. It lasts until the next one does.
const char *multigpu_message(void);

// Gives a pending result for all work that has been submitted.
multigpu_status multigpu_finished(multigpu_handle runtime, multigpu_handle *pending);

// Waits for all work that has been submitted.
multigpu_status multigpu_synchronize(multigpu_handle runtime);

// Gives a pending result for the work that writes a view.
multigpu_status multigpu_ready(const multigpu_view *view, multigpu_handle *pending);

// Waits for at most `seconds`, or without a limit if that is negative. Any outcome but
// MULTIGPU_TIMEOUT releases the handle.
multigpu_status multigpu_wait(multigpu_handle pending, double seconds);

// Releases the handle, and has `completion` called once the result is there: at once, or on a
// worker's thread, where it must neither block nor submit work.
multigpu_status multigpu_notify(multigpu_handle pending,
                                multigpu_completion completion,
                                void *user);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
