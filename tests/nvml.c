/* A stand-in for libnvidia-ml.so.1. Each query is answered by a file in the folder $NVML_ANSWERS.
   No file means "not supported", and "!N" is the error N. A handle is the name of a subfolder. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3 };
static char answer[96];

static int ask(const char *device, const char *query) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", getenv("NVML_ANSWERS"), device, query);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    answer[fread(answer, 1, sizeof answer - 1, file)] = 0;
    fclose(file);
    return answer[0] == '!' ? atoi(answer + 1) : 0;
}

static int text(const char *device, const char *query, char *out, unsigned size) {
    int error = ask(device, query);
    if (!error) snprintf(out, size, "%s", answer);
    return error;
}

static int number(const char *device, const char *query, int *out) {
    int error = ask(device, query);
    if (!error) *out = atoi(answer);
    return error;
}

static int handle(const char *device, const char *query, char **out) {
    int error = ask(device, query);
    if (!error) *out = strdup(answer);
    return error;
}

static int numbered(const char *device, unsigned index, char **out) {
    char query[32];
    snprintf(query, sizeof query, "handle-%u", index);
    return handle(device, query, out);
}

int nvmlInitWithFlags(unsigned flags) { return ask(".", "init"); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(".", "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(int *out) { return number(".", "cuda", out); }
int nvmlDeviceGetCount_v2(int *out) { return number(".", "count", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, char **out) { return numbered(".", index, out); }
int nvmlDeviceGetHandleByUUID(const char *uuid, char **out) { return handle(".", uuid, out); }
int nvmlDeviceGetUUID(char *device, char *out, unsigned size) { return text(device, "uuid", out, size); }
int nvmlDeviceGetName(char *device, char *out, unsigned size) { return text(device, "name", out, size); }
int nvmlDeviceGetComputeMode(char *device, int *out) { return number(device, "mode", out); }
int nvmlDeviceGetMigMode(char *device, int *current, int *pending) { return number(device, "mig", current); }
int nvmlDeviceGetMaxMigDeviceCount(char *device, int *out) { return number(device, "count", out); }
int nvmlDeviceGetMigDeviceHandleByIndex(char *device, unsigned index, char **out) { return numbered(device, index, out); }

int nvmlDeviceGetCudaComputeCapability(char *device, int *major, int *minor) {
    int error = ask(device, "capability");
    if (!error) sscanf(answer, "%d.%d", major, minor);
    return error;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(char *device, unsigned long long *out) {
    int error = ask(device, "throttles");
    if (!error) *out = strtoull(answer, NULL, 10);
    return error;
}

int nvmlDeviceGetMemoryInfo(char *device, unsigned long long *total) {
    int error = ask(device, "mib");
    if (!error) *total = strtoull(answer, NULL, 10) << 20;
    return error;
}
