/* Stands in for libnvidia-ml.so.1, and for the three calls of libcuda.so.1 that rota makes.
 *
 * It answers from the file ANSWERS, whose lines are "DEVICE QUERY ANSWER". An answer such as "!15"
 * is an error code, and a query that has no line is not supported. Device 0 is the driver itself.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

typedef uintptr_t Device;
typedef unsigned long long Large;
typedef struct { unsigned pid; Large memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; Large time; unsigned sm, memory, encoder, decoder; } Activity;
typedef struct { char legacy_id[16]; unsigned domain, bus, device; } Pci;

static char answers[1 << 16], answer[1 << 12];

static int ask(Device device, const char *query) {
    char key[64];
    int length = sprintf(key, "\n%lu %s ", (unsigned long)device, query);
    const char *line = strstr(answers, key);
    if (!line) return NOT_SUPPORTED;
    answer[0] = 0;
    sscanf(line + length, "%4095[^\n]", answer);
    return answer[0] == '!' ? atoi(answer + 1) : SUCCESS;
}

#define ASK(device, query) do { int error = ask(device, query); if (error) return error; } while (0)
#define NUMBER(function, query) \
    int function(Device device, unsigned *out) { ASK(device, query); *out = atoi(answer); return 0; }
#define TEXT(function, query) \
    int function(Device device, char *out, unsigned size) { \
        ASK(device, query); snprintf(out, size, "%s", answer); return 0; }

int nvmlInitWithFlags(unsigned flags) {
    for (;; usleep(10000)) {
        FILE *file = fopen(ANSWERS, "r");
        if (!file) return NOT_FOUND;
        answers[fread(answers, 1, sizeof answers - 1, file)] = 0;
        fclose(file);
        if (ask(0, "hangs") != SUCCESS) return ask(0, "init");
    }
}

int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return "an error of the stand-in"; }
int nvmlDeviceGetCount_v2(unsigned *count) { ASK(0, "count"); *count = atoi(answer); return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    return ask(*device = 100 * (index + 1), "handle");
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device card, unsigned index, Device *device) {
    return ask(*device = card + index + 1, "handle") ? NOT_FOUND : SUCCESS;
}

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
NUMBER(nvmlDeviceGetMinorNumber, "minor")
NUMBER(nvmlDeviceGetUtilizationRates, "percent")
NUMBER(nvmlDeviceGetMigMode, "mig_mode")
NUMBER(nvmlDeviceGetMaxMigDeviceCount, "most_instances")
NUMBER(nvmlDeviceGetGpuInstanceId, "gpu_instance")
NUMBER(nvmlDeviceGetComputeInstanceId, "compute_instance")
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "retiring_pages")

int nvmlDeviceGetPciInfo_v3(Device device, Pci *pci) {
    ASK(device, "bus");
    pci->bus = atoi(answer);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Device device, Large total_free_used[3]) {
    ASK(device, "memory");
    sscanf(answer, "%llu %llu", &total_free_used[0], &total_free_used[2]);
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(Device device, int *soft, int *hard, int *pending, int *failed) {
    ASK(device, "remapping_failed");
    *failed = atoi(answer);
    return SUCCESS;
}

/* Reads an answer that is a count and then that many pairs of numbers. */
static int pairs(unsigned *count, Large values[][2]) {
    char *rest;
    unsigned room = *count;
    *count = strtoul(answer, &rest, 10);
    for (unsigned at = 0; at < 2 * *count; at++) values[at / 2][at % 2] = strtoull(rest, &rest, 10);
    return room < *count ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *out) {
    Large values[64][2];
    ASK(device, "processes");
    if (pairs(count, values)) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++) out[at] = (Process){values[at][0], values[at][1]};
    return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(Device device, Activity *out, unsigned *count, Large since) {
    Large values[64][2];
    ASK(device, "computing");
    if (pairs(count, values)) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++) out[at] = (Activity){values[at][0], since, values[at][1]};
    return *count ? SUCCESS : NOT_FOUND;
}

int cuInit(unsigned flags) { return nvmlInitWithFlags(flags); }
int cuDeviceGet(int *device, int number) { return ask(*device = number + 1, "cuda_uuid"); }

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    ASK(device, "cuda_uuid");
    for (int at = 0; at < 16; at++) sscanf(answer + 2 * at, "%2hhx", &uuid[at]);
    return SUCCESS;
}
