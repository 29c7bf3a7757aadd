#include <cstdio>

extern "C" __global__ void greet(int* greetings, int device) {
    printf("greeting %d from device %d\n", ++*greetings, device);
}
