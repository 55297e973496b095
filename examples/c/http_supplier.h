// A small HTTP supplier on loopback, whose health the examples control. It is both C and C++.
//
//   GET /stock/kettle    200, and the count
//   GET /stock/OTHER     404: none in stock
//   anything else        400
#ifndef HTTP_SUPPLIER_H
#define HTTP_SUPPLIER_H

#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HEALTHY, HANGING, OVERLOADED };

static int supplier_health, supplier_requests;

static void set_supplier_health(int health) {
    __atomic_store_n(&supplier_health, health, __ATOMIC_SEQ_CST);
}

// How many requests have reached it since this was last asked.
static int take_supplier_requests(void) {
    return __atomic_exchange_n(&supplier_requests, 0, __ATOMIC_SEQ_CST);
}

// Reads until the blank line that ends a message's head.
static void read_head(int connection, char *text, size_t size) {
    size_t length = 0;
    ssize_t got;
    text[0] = '\0';
    while (!strstr(text, "\r\n\r\n") &&
           (got = read(connection, text + length, size - length - 1)) > 0) {
        text[length += (size_t)got] = '\0';
    }
}

static void *answer_request(void *argument) {
    int connection = (int)(intptr_t)argument;
    char request[1024];
    read_head(connection, request, sizeof request);
    __atomic_add_fetch(&supplier_requests, 1, __ATOMIC_SEQ_CST);
    int health = __atomic_load_n(&supplier_health, __ATOMIC_SEQ_CST);
    if (health == HANGING) {
        while (read(connection, request, sizeof request) > 0) continue;
    } else if (health == OVERLOADED) {
        dprintf(connection, "HTTP/1.0 503 Service Unavailable\r\nRetry-After: 1\r\n\r\n");
    } else if (strstr(request, "GET /stock/kettle ") == request) {
        dprintf(connection, "HTTP/1.0 200 OK\r\n\r\n3");
    } else if (strstr(request, "GET /stock/") == request && request[11] != ' ') {
        dprintf(connection, "HTTP/1.0 404 Not Found\r\n\r\n");
    } else {
        dprintf(connection, "HTTP/1.0 400 Bad Request\r\n\r\n");
    }
    close(connection);
    return NULL;
}

static void in_background(void *(*work)(void *), int descriptor) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, (void *)(intptr_t)descriptor) != 0) abort();
    pthread_detach(thread);
}

static void *accept_requests(void *listener) {
    for (int connection; (connection = accept((int)(intptr_t)listener, NULL, NULL)) >= 0;) {
        in_background(answer_request, connection);
    }
    return NULL;
}

// Starts the supplier on a free port, for the life of the process.
static struct sockaddr_in start_supplier(void) {
    struct sockaddr_in address;
    socklen_t size = sizeof address;
    memset(&address, 0, size);
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) != 0 || listen(listener, 128) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0) {
        perror("the supplier could not listen");
        exit(1);
    }
    signal(SIGPIPE, SIG_IGN);
    in_background(accept_requests, listener);
    return address;
}

#endif
