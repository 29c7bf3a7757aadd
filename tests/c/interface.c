// Calls each function of the C interface, rightly and wrongly. Argument: ptx/tests/kernels.ptx.
#include <multigpu.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                  \
    ((condition) ? (void)0                                                                 \
                 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, multigpu_message()), exit(1)))
#define OK(call) EXPECT((call) == MULTIGPU_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(multigpu_message(), words))
#define VIEW(array, start, len, mode) (&(multigpu_view){array, start, len, MULTIGPU_##mode})

static multigpu_handle runtime, add;

static multigpu_handle scatter(const uint32_t* values, size_t rows, size_t row_len) {
    multigpu_handle array;
    OK(multigpu_create_sharded(runtime, MULTIGPU_U32, rows, row_len, &array));
    OK(multigpu_upload(VIEW(array, 0, rows * row_len, OVERWRITE), values));
    return array;
}

static bool holds(multigpu_handle array, const uint32_t expected[6]) {
    uint32_t found[6];
    OK(multigpu_download(VIEW(array, 0, 6, READ), found));
    return memcmp(found, expected, sizeof found) == 0;
}
#define HOLDS(array, ...) EXPECT(holds(array, (uint32_t[6]){__VA_ARGS__}))

static multigpu_status add_to(size_t device, multigpu_view view, uint32_t amount) {
    multigpu_argument arguments[] = {{.view = view}, {&view.len, sizeof view.len}, {&amount, sizeof amount}};
    return multigpu_launch(runtime, device, add, &(multigpu_grid){{1}, {32}}, arguments, 3, true);
}

static void modules(const char* path) {
    static char ptx[1 << 20];
    FILE* file = fopen(path, "r");
    EXPECT(file && fread(ptx, 1, sizeof ptx - 1, file) > 0 && fclose(file) == 0);
    multigpu_handle module, kernel, value;
    OK(multigpu_load_ptx(runtime, ptx, &module));
    OK(multigpu_find_kernel(module, "add", &add));
    FAILS(multigpu_find_kernel(module, "subtract", &kernel), MULTIGPU_MODULE, "it has: ");
    FAILS(multigpu_load_binary(runtime, "junk", 4, &module), MULTIGPU_MODULE, "");

    const char* source = "__constant__ int k; extern \"C\" __global__ void get(int* out) { *out = k * N; }";
    int k = 6;
    OK(multigpu_load_source(runtime, source, (const char*[]){"-DN=7"}, 1, &module));
    OK(multigpu_set_variable(module, "k", &k, sizeof k));
    OK(multigpu_find_kernel(module, "get", &kernel));
    OK(multigpu_create_buffer(runtime, -1, MULTIGPU_I32, 1, &value));
    multigpu_argument out = {.view = *VIEW(value, 0, 1, OVERWRITE)};
    OK(multigpu_launch(runtime, 2, kernel, &(multigpu_grid){{1}, {1}}, &out, 1, false));
    OK(multigpu_download(VIEW(value, 0, 1, READ), &k));
    EXPECT(k == 42);
}

static void collectives(void) {
    multigpu_handle array = scatter((uint32_t[]){1, 2, 3, 4, 5, 6}, 6, 1), whole;
    multigpu_view shards[3];
    for (size_t device = 0; device < 3; device++) OK(multigpu_shard(array, device, MULTIGPU_WRITE, &shards[device]));
    const multigpu_parts in_place = {shards, 3, shards, 3};
    OK(multigpu_shift(&in_place, 1));
    HOLDS(array, 5, 6, 1, 2, 3, 4);
    OK(multigpu_all_to_all(&in_place, (size_t[]){0, 1, 1, 1, 0, 1, 1, 1, 0}));
    HOLDS(array, 1, 3, 5, 4, 6, 2);
    OK(multigpu_create_buffer(runtime, 1, MULTIGPU_U32, 6, &whole));
    OK(multigpu_all_gather(&(multigpu_parts){shards, 3, VIEW(whole, 0, 6, OVERWRITE), 1}));
    OK(multigpu_all_reduce(MULTIGPU_SUM, &in_place));
    HOLDS(array, 12, 9, 12, 9, 12, 9);
    OK(multigpu_reduce_scatter(MULTIGPU_MAX, &(multigpu_parts){VIEW(whole, 0, 6, READ), 1, shards, 3}));
    OK(multigpu_copy(VIEW(whole, 4, 2, READ), VIEW(array, 1, 2, WRITE)));
    HOLDS(array, 1, 6, 2, 4, 6, 2);
    uint32_t total;
    OK(multigpu_fold(MULTIGPU_SUM, VIEW(array, 0, 6, READ), &total));
    EXPECT(total == 21);
    OK(multigpu_dot(VIEW(array, 0, 2, READ), VIEW(whole, 0, 2, READ), &total));
    EXPECT(total == 19);
    FAILS(multigpu_all_reduce(3, &in_place), MULTIGPU_INVALID, "no operation 3");
}

static int count_pairs(void* pairs, const multigpu_meeting* meeting) {
    size_t homes = meeting->home.len / 3, visitors = meeting->visitor.len / 3;
    uint32_t first;
    OK(multigpu_download(VIEW(meeting->visitor.array, 0, visitors > 0, READ), &first));
    EXPECT(meeting->home_offset % 3 == 0 && (visitors == 0 || first == meeting->visitor_offset));
    *(size_t*)pairs += visitors ? homes * visitors : homes * (homes - 1) / 2;
    return 0;
}

static int job(void* array, size_t device, size_t index) {
    return add_to(device, *VIEW(*(multigpu_handle*)array, index, 1, WRITE), index);
}

static int merge(void* array, size_t index) {
    static size_t next;
    return !array || index != next++;
}

static void algorithms(void) {
    static uint32_t counting[6000];
    for (uint32_t i = 0; i < 6000; i++) counting[i] = i;
    size_t count = 0;
    OK(multigpu_all_pairs(runtime, scatter(counting, 2000, 3), true, count_pairs, &count));
    EXPECT(count == 2000 * 1999 / 2);

    multigpu_handle records = scatter((uint32_t[]){1, 5, 2, 0, 3, 9, 4, 5}, 4, 2);
    OK(multigpu_sort(records, &(multigpu_key){MULTIGPU_U32, 4, true, (uint32_t[]){0, 1}}, &count));
    EXPECT(count == 1);
    HOLDS(records, 3, 9, 1, 5, 4, 5);
    FAILS(multigpu_sort(records, &(multigpu_key){MULTIGPU_F64, 4}, NULL), MULTIGPU_INVALID, "cannot start");

    OK(multigpu_map(runtime, 6, job, merge, &records));
    HOLDS(records, 3, 10, 3, 8, 8, 10);
    FAILS(multigpu_map(runtime, 7, job, NULL, &records), MULTIGPU_CALLBACK, "does not fit");
}

static int wait_for_gate(void* gate, void* stream, void* const* pointers) {
    while (!atomic_load((atomic_int*)gate)) {}
    (void)stream;
    return pointers[0] && multigpu_synchronize(runtime) == MULTIGPU_INVALID ? 77 : 0;
}

static void completed(void* outcome, multigpu_status status) { atomic_store((atomic_int*)outcome, status); }

static void waits(void) {
    multigpu_handle array = scatter((uint32_t[6]){0}, 6, 1), ran, ready;
    atomic_int gate = 0, outcome = -1;
    OK(multigpu_run(runtime, 0, VIEW(array, 0, 2, WRITE), 1, wait_for_gate, &gate, &ran));
    OK(multigpu_ready(VIEW(array, 0, 1, READ), &ready));
    OK(multigpu_notify(ready, completed, &outcome));
    FAILS(multigpu_wait(ran, 0.001), MULTIGPU_TIMEOUT, "time limit");
    EXPECT(outcome == -1);
    gate = 1;
    FAILS(multigpu_wait(ran, -1), MULTIGPU_CALLBACK, "returned 77");
    FAILS(multigpu_wait(ran, -1), MULTIGPU_INVALID, "released");
    OK(multigpu_finished(runtime, &ready));
    EXPECT(multigpu_wait(ready, 60) == MULTIGPU_CALLBACK && outcome == MULTIGPU_CALLBACK);
}

static void misuse(void) {
    multigpu_handle array = scatter((uint32_t[6]){0}, 6, 1), other = 1;
    multigpu_device_info info;
    FAILS(multigpu_open("sim:0", NULL, 0, &other), MULTIGPU_INVALID, "sim:0");
    EXPECT(other == 0);
    FAILS(multigpu_open("sim:1", NULL, 0, NULL), MULTIGPU_INVALID, "null");
    FAILS(multigpu_load_ptx(runtime, NULL, &other), MULTIGPU_INVALID, "null");
    FAILS(multigpu_synchronize(0), MULTIGPU_INVALID, "null");
    FAILS(multigpu_synchronize(array), MULTIGPU_INVALID, "another kind");
    FAILS(multigpu_upload(VIEW(array, 0, 6, WRITE), NULL), MULTIGPU_INVALID, "null");
    FAILS(multigpu_download(VIEW(array, 1, SIZE_MAX, READ), &other), MULTIGPU_INVALID, "does not fit");
    FAILS(add_to(0, (multigpu_view){array, 0, 6, -1}, 1), MULTIGPU_INVALID, "no mode");
    FAILS(multigpu_describe_device(runtime, 3, &info), MULTIGPU_INVALID, "no device 3");
    FAILS(multigpu_create_buffer(runtime, 0, 99, 1, &other), MULTIGPU_INVALID, "type 99");
    FAILS(multigpu_create_buffer(runtime, 0, MULTIGPU_F64, SIZE_MAX, &other), MULTIGPU_OUT_OF_MEMORY, "device 0");
    FAILS(multigpu_create_buffer(runtime, 0, MULTIGPU_BYTE, 65 << 20, &other), MULTIGPU_OUT_OF_MEMORY, "device 0");
    OK(multigpu_release_memory(runtime, 0));
    OK(multigpu_describe_device(runtime, 0, &info));
    EXPECT(info.simulated && info.used_bytes > 0 && strcmp(info.name, "Simulated GPU") == 0);

    OK(multigpu_release(runtime));
    FAILS(multigpu_upload(VIEW(array, 0, 2, WRITE), &other), MULTIGPU_CLOSED, "closed");
    OK(multigpu_release(array));
    FAILS(multigpu_release(array), MULTIGPU_INVALID, "released");
}

int main(int argc, char** argv) {
    size_t devices;
    EXPECT(argc == 2);
    OK(multigpu_open("sim:3", &(multigpu_device_options){.memory_limit = 64 << 20}, 1, &runtime));
    OK(multigpu_count_devices(runtime, &devices));
    EXPECT(devices == 3);
    modules(argv[1]);
    collectives();
    algorithms();
    waits();
    misuse();
    puts("the C interface works");
}
