// Looks up a key through a gpir_session, with libcurl as the HTTP stack, and prints its fields.
//
//   cc curl.c -o lookup $(pkg-config --cflags --libs gpir libcurl)
//   ./lookup http://127.0.0.1:8477 elm

#include <curl/curl.h>
#include <curl/mprintf.h>
#include <gpir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

typedef struct {
  char* data;
  size_t length, limit;
} Body;

// Takes a part of a response. Taking less than all of it, at the limit, makes libcurl stop.
static size_t append(const char* data, size_t size, size_t count, void* argument) {
  Body* body = argument;
  const size_t room = body->limit - body->length;
  const size_t length = size * count < room ? size * count : room;
  memcpy(body->data + body->length, data, length);
  body->length += length;
  return length;
}

// Sends a step's request, and gives the call its outcome. By default, libcurl keeps no cookie and
// follows no redirect.
static gpir_error* send_request(CURL* curl, const gpir_step* step, gpir_call* call) {
  Body body = {malloc(step->response_limit), 0, step->response_limit};
  if (!body.data) return gpir_call_fail(call, "out of memory", false);
  struct curl_slist* headers = NULL;
  for (size_t i = 0; i < step->header_count; i++) {
    char* line = curl_maprintf("%s: %s", step->headers[i].name, step->headers[i].value);
    headers = curl_slist_append(headers, line);
    curl_free(line);
  }
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, step->url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)step->timeout_ms);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  if (step->body.data) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, step->body.data);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)step->body.length);
  }

  const CURLcode code = curl_easy_perform(curl);
  gpir_error* error = NULL;
  if (code == CURLE_OK || code == CURLE_WRITE_ERROR) {
    long status = 0;
    struct curl_header* retry_after = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_header(curl, "Retry-After", 0, CURLH_HEADER, -1, &retry_after);
    error = gpir_call_receive(call, (uint16_t)status, retry_after ? retry_after->value : NULL,
                              body.data, body.length);
  } else {
    const bool is_final =
        code == CURLE_OPERATION_TIMEDOUT || code == CURLE_PEER_FAILED_VERIFICATION;
    error = gpir_call_fail(call, curl_easy_strerror(code), !is_final);
  }
  curl_slist_free_all(headers);
  free(body.data);
  return error;
}

static void sleep_ms(uint64_t milliseconds) {
  const struct timespec time = {(time_t)(milliseconds / 1000),
                                (long)(milliseconds % 1000 * 1000000)};
  (void)thrd_sleep(&time, NULL);
}

static void print(const gpir_rows* rows) {
  for (size_t i = 0; i < rows->count; i++) {
    for (size_t j = 0; j < rows->rows[i].count; j++) {
      const gpir_field* field = &rows->rows[i].fields[j];
      printf("%s=%s\n", field->column.data, field->value.data);
    }
  }
}

// Follows a call's steps to its end.
static gpir_error* drive(gpir_call* call) {
  CURL* curl = curl_easy_init();
  gpir_error* error = NULL;
  for (bool is_done = false; !error && !is_done;) {
    gpir_step* step = NULL;
    error = gpir_call_step(call, &step);
    if (error) break;
    switch (step->action) {
      case GPIR_ACTION_SEND:
        error = send_request(curl, step, call);
        break;
      case GPIR_ACTION_WAIT:
        sleep_ms(step->wait_ms);
        break;
      case GPIR_ACTION_DISCONNECT:
        curl_easy_cleanup(curl);
        curl = NULL;
        break;
      case GPIR_ACTION_DONE:
        print(&step->results->keys[0]);
        is_done = true;
        break;
    }
    gpir_step_free(step);
  }
  curl_easy_cleanup(curl);
  return error;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    (void)fprintf(stderr, "usage: %s URL KEY\n", argv[0]);
    return 2;
  }
  curl_global_init(CURL_GLOBAL_DEFAULT);
  gpir_options* options = gpir_options_new();
  // This program makes one call and exits.
  gpir_options_set_keep_alive(options, false);

  const gpir_key key = {argv[2], strlen(argv[2]), false};
  gpir_session* session = NULL;
  gpir_call* call = NULL;
  gpir_error* error = gpir_session_new(argv[1], options, &session);
  if (!error) error = gpir_session_lookup(session, &key, 1, &call);
  if (!error) error = drive(call);
  if (error) (void)fprintf(stderr, "%s: %s\n", error->kind, error->message);

  const int status = error ? 2 : 0;
  gpir_error_free(error);
  gpir_call_free(call);
  gpir_session_free(session);
  gpir_options_free(options);
  curl_global_cleanup();
  return status;
}
