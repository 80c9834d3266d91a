// The C client's runner for the suite in clients/conformance, which describes its commands.

#include <assert.h>
#include <gpir.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_WORDS = 128 };

static gpir_client* client;

// One call for some keys, which may run on a thread of its own.
typedef struct {
  const gpir_key* keys;
  size_t count;
  const gpir_context* context;
  gpir_results* results;
  gpir_error* error;
  pthread_t thread;
} Lookup;

static uint64_t number(const char* word) { return strtoull(word, NULL, 10); }

// Decodes a value in place.
static gpir_key parse_key(char* word) {
  const gpir_key key = {word, strlen(word) / 2, word[0] == 'b'};
  for (size_t i = 0; i < key.length; i++) {
    const char digits[] = {word[(2 * i) + 1], word[(2 * i) + 2], 0};
    word[i] = (char)strtoul(digits, NULL, 16);
  }
  return key;
}

static void print_value(gpir_bytes value, bool is_binary) {
  putchar(is_binary ? 'b' : 't');
  for (size_t i = 0; i < value.length; i++) printf("%02x", (unsigned char)value.data[i]);
}

static void print_rows(const gpir_rows* rows) {
  putchar('[');
  for (size_t i = 0; i < rows->count; i++) {
    putchar('{');
    for (size_t j = 0; j < rows->rows[i].count; j++) {
      const gpir_field* field = &rows->rows[i].fields[j];
      printf("%s=", field->column.data);
      print_value(field->value, field->is_binary);
      putchar(';');
    }
    putchar('}');
  }
  putchar(']');
}

// Prints the first error of these calls, or else all their results, and frees both.
static void answer(Lookup* calls, size_t count) {
  const gpir_error* error = NULL;
  for (size_t i = 0; i < count && !error; i++) error = calls[i].error;
  if (error) {
    printf("error %s %d %s", error->kind, error->status, error->message);
  } else {
    printf("ok");
  }
  for (size_t i = 0; i < count; i++) {
    const gpir_results* results = calls[i].results;
    for (size_t j = 0; !error && results && j < results->count; j++) {
      putchar(' ');
      if (results->records) {
        print_value(results->records[j], true);
      } else {
        print_rows(&results->keys[j]);
      }
    }
    gpir_results_free(calls[i].results);
    gpir_error_free(calls[i].error);
  }
}

static void set_option(gpir_options* options, char* setting) {
  const char* name = strsep(&setting, "=");
  assert(setting);
  if (strcmp(name, "token") == 0) {
    gpir_options_set_token(options, setting);
  } else if (strcmp(name, "mode") == 0) {
    gpir_options_set_mode(options, setting);
  } else if (strcmp(name, "pad_to") == 0) {
    gpir_options_set_pad_to(options, number(setting));
  } else if (strcmp(name, "timeout_ms") == 0) {
    gpir_options_set_timeout_ms(options, number(setting));
  } else if (strcmp(name, "deadline_ms") == 0) {
    gpir_options_set_deadline_ms(options, number(setting));
  } else {
    assert(strcmp(name, "oprf_public_key") == 0);
    gpir_options_set_oprf_public_key(options, setting);
  }
}

static void connect_to(const char* url, char** settings, size_t count) {
  gpir_client_free(client);
  gpir_options* options = gpir_options_new();
  for (size_t i = 0; i < count; i++) set_option(options, settings[i]);
  answer(&(Lookup){.error = gpir_connect(url, options, NULL, &client)}, 1);
  gpir_options_free(options);
}

static void print_mode(void) {
  gpir_info* info = NULL;
  answer(&(Lookup){.error = gpir_client_info(client, &info)}, 1);
  if (info) printf(" %s", info->mode);
  gpir_info_free(info);
}

static void get(char** words, size_t count) {
  uint64_t indices[MAX_WORDS] = {0};
  for (size_t i = 0; i < count; i++) indices[i] = number(words[i]);
  Lookup call = {0};
  call.error = gpir_get_many(client, indices, count, NULL, &call.results);
  answer(&call, 1);
}

static void* run_lookup(void* argument) {
  Lookup* call = argument;
  call->error = gpir_lookup_many(client, call->keys, call->count, call->context, &call->results);
  return NULL;
}

// Splits the keys evenly among some calls, each on a thread. With `cancel_ms`, cancels them.
static void look_up(char** words, size_t count, size_t call_count, const char* cancel_ms) {
  gpir_key keys[MAX_WORDS];
  for (size_t i = 0; i < count; i++) keys[i] = parse_key(words[i]);
  gpir_context* context = cancel_ms ? gpir_context_new(0) : NULL;
  Lookup calls[MAX_WORDS];
  for (size_t i = 0; i < call_count; i++) {
    const size_t share = count / call_count;
    calls[i] = (Lookup){.keys = keys + (i * share), .count = share, .context = context};
    if (pthread_create(&calls[i].thread, NULL, run_lookup, &calls[i])) abort();
  }
  if (cancel_ms) {
    usleep((useconds_t)number(cancel_ms) * 1000);
    gpir_context_cancel(context);
  }
  for (size_t i = 0; i < call_count; i++) pthread_join(calls[i].thread, NULL);
  gpir_context_free(context);
  answer(calls, call_count);
}

static void run(const char* command, char** words, size_t count) {
  if (strcmp(command, "connect") == 0 && count > 0) {
    connect_to(words[0], words + 1, count - 1);
  } else if (strcmp(command, "mode") == 0) {
    print_mode();
  } else if (strcmp(command, "get") == 0) {
    get(words, count);
  } else if (strcmp(command, "lookup") == 0) {
    look_up(words, count, 1, NULL);
  } else if (strcmp(command, "parallel") == 0) {
    look_up(words, count, count, NULL);
  } else {
    assert(strcmp(command, "cancel") == 0 && count > 0);
    look_up(words + 1, count - 1, 1, words[0]);
  }
}

int main(void) {
  char line[65536];
  while (fgets(line, sizeof line, stdin)) {
    char* unread = line;
    char *rest = strsep(&unread, "\n"), *words[MAX_WORDS];
    const char* command = strsep(&rest, " ");
    size_t count = 0;
    while (rest && count < MAX_WORDS) words[count++] = strsep(&rest, " ");
    assert(!rest);
    run(command, words, count);
    if (puts("") == EOF || fflush(stdout)) return 1;
  }
  gpir_client_free(client);
  return 0;
}
