// Sums the rows of an m by n matrix with the kernel that tune.py tuned. It needs no tunefork.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "row_sums.h"

static int fail(const char* step, cl_int status) {
    fprintf(stderr, "%s failed with status %d\n", step, status);
    return 1;
}

// One of the texts of a choice's only launch. The caller deletes it.
static char* text_of(const row_sums_choice& choice, row_sums_part part) {
    const size_t capacity = row_sums_text(&choice, 0, part, nullptr, 0) + 1;
    char* text = new char[capacity];
    row_sums_text(&choice, 0, part, text, capacity);
    return text;
}

// The first of this machine's devices that the table has an entry for.
static cl_device_id find(row_sums_choice& choice, int m, int n) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0;
    clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        cl_device_id devices[16];
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, devices, &count);
        for (cl_uint d = 0; d < count && d < 16; d++) {
            char name[256] = "";
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, nullptr);
            if (row_sums_find(&choice, name, m, n)) return devices[d];
        }
    }
    return nullptr;
}

int main(int count, char** arguments) {
    int m = 0, n = 0;
    if (count != 3 || sscanf(arguments[1], "%d", &m) < 1 || sscanf(arguments[2], "%d", &n) < 1) {
        fprintf(stderr, "usage: %s M N\n", arguments[0]);
        return 2;
    }
    row_sums_choice choice;
    cl_device_id device = find(choice, m, n);
    if (!device) {
        fprintf(stderr, "the table has nothing for m=%d n=%d on this machine's devices\n", m, n);
        return 1;
    }

    cl_int status;
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    if (status) return fail("clCreateContext", status);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    const char* texts[] = {text_of(choice, row_sums_defines), text_of(choice, row_sums_source),
                           text_of(choice, row_sums_options), text_of(choice, row_sums_kernel)};
    cl_program program = clCreateProgramWithSource(context, 2, texts, nullptr, &status);
    if ((status = clBuildProgram(program, 1, &device, texts[2], nullptr, nullptr)))
        return fail("clBuildProgram", status);
    cl_kernel kernel = clCreateKernel(program, texts[3], &status);
    for (const char* text : texts) delete[] text;

    const size_t elements = size_t(m) * n;
    float* matrix = new float[elements];
    float* sums = new float[m]();
    for (size_t at = 0; at < elements; at++) matrix[at] = float(1 + at % 7);
    const cl_mem_flags flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    cl_mem input = clCreateBuffer(context, flags, elements * sizeof(float), matrix, &status);
    cl_mem output = clCreateBuffer(context, flags, m * sizeof(float), sums, &status);
    clSetKernelArg(kernel, 0, sizeof m, &m);
    clSetKernelArg(kernel, 1, sizeof input, &input);
    clSetKernelArg(kernel, 2, sizeof output, &output);

    const row_sums_sizes launch = row_sums_launch(&choice, 0);
    const size_t* local_size = launch.has_local_size ? launch.local_size : nullptr;
    if ((status = clEnqueueNDRangeKernel(queue, kernel, launch.dimensions, nullptr,
                                         launch.global_size, local_size, 0, nullptr, nullptr)))
        return fail("clEnqueueNDRangeKernel", status);
    if ((status = clEnqueueReadBuffer(queue, output, CL_TRUE, 0, m * sizeof(float), sums, 0,
                                      nullptr, nullptr)))
        return fail("clEnqueueReadBuffer", status);

    int wrong = 0;
    for (int row = 0; row < m; row++) {
        float expected = 0;
        for (int column = 0; column < n; column++) expected += matrix[size_t(row) * n + column];
        wrong += sums[row] != expected;
    }
    printf("m=%d n=%d with ROWS=%s UNROLL=%s on %zu work-items: %d wrong sums\n", m, n,
           row_sums_parameter(&choice, "ROWS"), row_sums_parameter(&choice, "UNROLL"),
           launch.global_size[0], wrong);
    delete[] matrix;
    delete[] sums;
    return wrong != 0;
}
