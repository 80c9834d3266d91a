// Tests what the conformance suite cannot reach: bad arguments, the info, contexts, and a session's
// steps. The argument is the URL of a server with the databases `trees` and `lines`.

#include <gpir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
// Checks that a call fails with this kind of error, and with these words in its message.
#define FAILS(call, kind, words) check_error(call, kind, words, __LINE__)
#define SUCCEEDS(call) check_error(call, NULL, NULL, __LINE__)

// No test sends anything here.
static const char* const UNUSED_URL = "http://127.0.0.1:1/trees";
static char trees_url[256], lines_url[256];

static void check(bool holds, const char* problem, int line) {
  if (holds) return;
  (void)fprintf(stderr, "api.c:%d: %s\n", line, problem);
  exit(1);
}

static bool equal(const char* text, const char* other) { return text && strcmp(text, other) == 0; }

static void check_error(gpir_error* error, const char* kind, const char* words, int line) {
  if (error) {
    check(equal(kind, error->kind) && strstr(error->message, words), error->message, line);
  } else {
    check(!kind, "there was no error", line);
  }
  gpir_error_free(error);
}

static void null_is_an_error_or_ignored(void) {
  gpir_client* client = NULL;
  gpir_session* session = NULL;
  gpir_results* results = NULL;
  gpir_info* info = NULL;
  gpir_call* call = NULL;
  gpir_step* step = NULL;
  FAILS(gpir_connect(NULL, NULL, NULL, &client), "usage", "`url` is NULL");
  FAILS(gpir_connect(UNUSED_URL, NULL, NULL, NULL), "usage", "last argument");
  FAILS(gpir_lookup(NULL, "elm", NULL, &results), "usage", "`client` is NULL");
  FAILS(gpir_get(NULL, 0, NULL, &results), "usage", "`client` is NULL");
  FAILS(gpir_client_info(NULL, &info), "usage", "`client` is NULL");
  FAILS(gpir_session_new(NULL, NULL, &session), "usage", "`url` is NULL");
  FAILS(gpir_session_get(NULL, NULL, 0, &call), "usage", "`session` is NULL");
  FAILS(gpir_session_lookup(NULL, NULL, 0, &call), "usage", "`session` is NULL");
  FAILS(gpir_session_info(NULL, &info), "usage", "`session` is NULL");
  FAILS(gpir_call_step(NULL, &step), "usage", "`call` is NULL");
  FAILS(gpir_call_receive(NULL, 200, NULL, NULL, 0), "usage", "`call` is NULL");
  FAILS(gpir_call_fail(NULL, "down", true), "usage", "`call` is NULL");
  CHECK(!gpir_session_proxy(NULL) && !gpir_row_field(NULL, "height"));
  gpir_options_set_token(NULL, "token");
  gpir_context_cancel(NULL);

  gpir_call_free(NULL);
  gpir_client_free(NULL);
  gpir_context_free(NULL);
  gpir_error_free(NULL);
  gpir_info_free(NULL);
  gpir_options_free(NULL);
  gpir_results_free(NULL);
  gpir_session_free(NULL);
  gpir_step_free(NULL);
}

// Checks that a session refuses these options, and frees them.
static void check_refused(gpir_options* options, const char* words) {
  gpir_session* session = NULL;
  FAILS(gpir_session_new(UNUSED_URL, options, &session), "usage", words);
  gpir_options_free(options);
}

static void the_first_bad_option_is_reported(void) {
  gpir_options* options = gpir_options_new();
  gpir_options_set_mode(options, "fast");
  gpir_options_set_token(options, NULL);
  check_refused(options, "stateless");

  options = gpir_options_new();
  gpir_options_set_token(options, "two\r\nlines");
  check_refused(options, "token");

  options = gpir_options_new();
  gpir_options_set_deadline_ms(options, 0);
  check_refused(options, "deadline");

  options = gpir_options_new();
  gpir_options_set_pad_to(options, (size_t)-1);
  check_refused(options, "padding");

  options = gpir_options_new();
  gpir_options_set_ca_cert(options, "ca.pem");
  check_refused(options, "your HTTP stack");
}

static void a_keyed_database_has_an_info_and_named_fields(void) {
  gpir_client* client = NULL;
  gpir_info* info = NULL;
  gpir_results *results = NULL, *none = NULL;
  SUCCEEDS(gpir_connect(trees_url, NULL, NULL, &client));
  SUCCEEDS(gpir_client_info(client, &info));
  SUCCEEDS(gpir_lookup(client, "elm", NULL, &results));

  none = results;
  FAILS(gpir_lookup(client, "\xff", NULL, &none), "usage", "UTF-8");
  CHECK(!none);
  FAILS(gpir_lookup_many(client, NULL, 1, NULL, &none), "usage", "`keys` is NULL");
  const gpir_key endless = {"elm", (size_t)-1, false};
  FAILS(gpir_lookup_many(client, &endless, 1, NULL, &none), "usage", "larger than memory");
  SUCCEEDS(gpir_lookup_many(client, NULL, 0, NULL, &none));
  CHECK(none->count == 0);
  // What a client has given outlives it.
  gpir_client_free(client);

  CHECK(info->records == 2 && equal(info->key_type, "text") && !info->ignores_case);
  CHECK(strlen(info->version) == 64 && equal(info->mode, "stateless") && !info->oprf_public_key);
  CHECK(info->column_count == 2 && equal(info->columns[1].name.data, "height"));
  CHECK(results->count == 1 && !results->records && results->keys[0].count == 1);
  CHECK(equal(gpir_row_field(results->keys[0].rows, "height")->value.data, "40"));
  CHECK(!gpir_row_field(results->keys[0].rows, "heigh"));
  gpir_info_free(info);
  gpir_results_free(results);
  gpir_results_free(none);
}

static void a_context_affects_only_the_calls_that_get_it(void) {
  gpir_context *cancelled = gpir_context_new(0), *unhurried = gpir_context_new(UINT64_MAX);
  gpir_context_cancel(cancelled);
  gpir_options* options = gpir_options_new();
  // Making a query takes longer than this.
  gpir_options_set_deadline_ms(options, 1);

  gpir_client* client = NULL;
  gpir_results* results = NULL;
  FAILS(gpir_connect(lines_url, NULL, cancelled, &client), "cancelled", "cancelled");
  SUCCEEDS(gpir_connect(lines_url, options, unhurried, &client));
  FAILS(gpir_get(client, 1, NULL, &results), "deadline", "deadline");
  FAILS(gpir_get(client, 1, cancelled, &results), "cancelled", "cancelled");
  SUCCEEDS(gpir_get(client, 1, unhurried, &results));
  CHECK(results->records[0].length == 5 && equal(results->records[0].data, "birch"));

  gpir_results_free(results);
  gpir_client_free(client);
  gpir_options_free(options);
  gpir_context_free(cancelled);
  gpir_context_free(unhurried);
}

// Takes a step, which must have this action.
static gpir_step* expect_step(gpir_call* call, gpir_action action) {
  gpir_step* step = NULL;
  SUCCEEDS(gpir_call_step(call, &step));
  CHECK(step->action == action);
  return step;
}

// Starts a call that has asked for its first request to be sent.
static gpir_call* start_sending(const gpir_session* session) {
  gpir_call* call = NULL;
  SUCCEEDS(gpir_session_get(session, NULL, 0, &call));
  gpir_step_free(expect_step(call, GPIR_ACTION_SEND));
  return call;
}

static void a_call_asks_for_requests_and_waits(void) {
  gpir_options* options = gpir_options_new();
  gpir_options_set_token(options, "secret");
  gpir_options_set_timeout_ms(options, 1234);
  gpir_session* session = NULL;
  gpir_call* call = NULL;
  gpir_info* info = NULL;
  SUCCEEDS(gpir_session_new(UNUSED_URL, options, &session));
  FAILS(gpir_session_info(session, &info), "usage", "no layout yet");
  SUCCEEDS(gpir_session_get(session, NULL, 0, &call));
  // A call outlives its session and the options.
  gpir_session_free(session);
  gpir_options_free(options);

  gpir_step* step = expect_step(call, GPIR_ACTION_SEND);
  CHECK(equal(step->method, "GET") && equal(step->url, "http://127.0.0.1:1/trees/v1/info"));
  CHECK(!step->body.data && step->timeout_ms == 1234 && step->header_count == 2);
  CHECK(equal(step->headers[1].name, "authorization"));
  CHECK(equal(step->headers[1].value, "Bearer secret"));
  gpir_step_free(step);

  SUCCEEDS(gpir_call_receive(call, 503, "7", NULL, 0));
  step = expect_step(call, GPIR_ACTION_WAIT);
  CHECK(step->wait_ms >= 7000);
  gpir_step_free(step);
  gpir_step_free(expect_step(call, GPIR_ACTION_SEND));
  FAILS(gpir_call_fail(call, "bad\ncertificate", false), "connection", "bad\\ncertificate");
  FAILS(gpir_call_step(call, &step), "usage", "the call is over");
  gpir_call_free(call);
}

static void steps_out_of_order_end_only_their_call(void) {
  gpir_session* session = NULL;
  gpir_step* step = NULL;
  SUCCEEDS(gpir_session_new(UNUSED_URL, NULL, &session));
  gpir_call* call = start_sending(session);
  FAILS(gpir_call_step(call, &step), "usage", "gpir_call_receive");
  gpir_call_free(call);

  call = start_sending(session);
  SUCCEEDS(gpir_call_fail(call, "down", true));
  FAILS(gpir_call_receive(call, 200, NULL, "", 0), "usage", "no request");
  gpir_call_free(call);

  gpir_call_free(start_sending(session));
  gpir_session_free(session);
}

static void the_deadline_cuts_a_wait_short(void) {
  gpir_options* options = gpir_options_new();
  gpir_options_set_deadline_ms(options, 2000);
  gpir_session* session = NULL;
  SUCCEEDS(gpir_session_new(UNUSED_URL, options, &session));
  gpir_call* call = start_sending(session);
  SUCCEEDS(gpir_call_receive(call, 503, "7", "busy", 4));
  gpir_step* step = expect_step(call, GPIR_ACTION_WAIT);
  CHECK(step->wait_ms <= 2000);
  usleep((useconds_t)step->wait_ms * 1000);
  gpir_step_free(step);
  FAILS(gpir_call_step(call, &step), "deadline", "busy");
  gpir_call_free(call);
  gpir_session_free(session);
  gpir_options_free(options);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  (void)snprintf(trees_url, sizeof trees_url, "%s/trees", argv[1]);
  (void)snprintf(lines_url, sizeof lines_url, "%s/lines", argv[1]);
  null_is_an_error_or_ignored();
  the_first_bad_option_is_reported();
  a_keyed_database_has_an_info_and_named_fields();
  a_context_affects_only_the_calls_that_get_it();
  a_call_asks_for_requests_and_waits();
  steps_out_of_order_end_only_their_call();
  the_deadline_cuts_a_wait_short();
  return 0;
}
