package gpir_test

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var program = cmp.Or(os.Getenv("GPIR_BIN"), "gpir")

// serve starts a real server of one database, whose key column is "tree", and returns its URL. With
// the flag --oprf-key, the database is encrypted under that key.
func serve(t *testing.T, table string, flags ...string) string {
	t.Helper()
	database := filepath.Join(t.TempDir(), "trees")
	build := exec.Command(program, "build", "-", "-o", database, "--key", "tree")
	for _, flag := range flags {
		if strings.HasPrefix(flag, "--oprf-key=") {
			build.Args = append(build.Args, flag)
		}
	}
	build.Stdin = strings.NewReader(table)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("gpir build: %v: %s", err, output)
	}

	flags = append(flags, "--listen=127.0.0.1:0", "--backend=cpu", "--preset=scan")
	server := exec.Command(program, append([]string{"serve", database}, flags...)...)
	output, err := server.StdoutPipe()
	check(t, err)
	server.Stderr = server.Stdout
	check(t, server.Start())
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	var log string
	for lines := bufio.NewScanner(output); lines.Scan(); log += lines.Text() + "\n" {
		if _, url, found := strings.Cut(lines.Text(), "listening on "); found {
			go io.Copy(io.Discard, output)
			return url
		}
	}
	t.Fatalf("the server ended:\n%s", log)
	return ""
}

// metric returns the value of the server's only series with this name.
func metric(t *testing.T, url, name string) float64 {
	t.Helper()
	response, err := http.Get(url + "/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	series := regexp.MustCompile(`(?m)^`+name+`\{.*\} (.*)$`).FindAllSubmatch(text, -1)
	if len(series) != 1 {
		t.Fatalf("the server has %d series named %s", len(series), name)
	}
	value, err := strconv.ParseFloat(string(series[0][1]), 64)
	check(t, err)
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
