// The Go client's runner for the suite in clients/conformance, which describes its commands.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"gpir"
)

type runner struct {
	client *gpir.Client
}

func main() {
	var r runner
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		words := strings.Fields(commands.Text())
		answers, err := r.run(words[0], words[1:])
		var failure *gpir.Error
		if errors.As(err, &failure) {
			fmt.Println("error", failure.Kind, failure.Status, failure.Message)
		} else {
			fmt.Println(strings.Join(append([]string{"ok"}, must(answers, err)...), " "))
		}
	}
	r.close()
}

func (r *runner) run(command string, words []string) ([]string, error) {
	if command == "connect" {
		return nil, r.connect(words[0], words[1:])
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch command {
	case "mode":
		info, err := r.client.Info()
		return []string{string(info.Mode)}, err
	case "get":
		records, err := r.client.GetMany(ctx, each(words, number))
		return each(records, func(record []byte) string { return formatValue(record, true) }), err
	case "lookup":
		return r.lookup(ctx, words)
	case "parallel":
		return r.parallel(ctx, words)
	case "cancel":
		defer time.AfterFunc(milliseconds(words[0]), cancel).Stop()
		return r.lookup(ctx, words[1:])
	}
	panic("unknown command " + command)
}

func (r *runner) close() {
	if r.client != nil {
		r.client.Close()
	}
}

func (r *runner) connect(url string, settings []string) (err error) {
	r.close()
	var options gpir.Options
	for _, setting := range settings {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "token":
			options.Token = value
		case "mode":
			options.Mode = gpir.Mode(value)
		case "pad_to":
			options.PadTo = int(number(value))
		case "timeout_ms":
			options.Timeout = milliseconds(value)
		case "deadline_ms":
			options.Deadline = milliseconds(value)
		case "oprf_public_key":
			options.OPRFPublicKey = value
		default:
			panic("unknown option " + name)
		}
	}
	r.client, err = gpir.Connect(context.Background(), url, &options)
	return err
}

func (r *runner) lookup(ctx context.Context, words []string) ([]string, error) {
	keys := each(words, func(word string) []byte { return must(hex.DecodeString(word[1:])) })
	if len(words) > 0 && words[0][0] == 'b' {
		found, err := r.client.LookupManyBytes(ctx, keys)
		return each(found, formatRows), err
	}
	found, err := r.client.LookupMany(ctx, each(keys, func(key []byte) string { return string(key) }))
	return each(found, formatRows), err
}

func (r *runner) parallel(ctx context.Context, words []string) ([]string, error) {
	answers, failures := make([]string, len(words)), make([]error, len(words))
	var group sync.WaitGroup
	for i := range words {
		group.Add(1)
		go func() {
			defer group.Done()
			found, err := r.lookup(ctx, words[i:i+1])
			answers[i], failures[i] = strings.Join(found, ""), err
		}()
	}
	group.Wait()
	return answers, errors.Join(failures...)
}

func formatRows(rows []gpir.Row) string {
	text := "["
	for _, row := range rows {
		text += "{"
		for _, field := range row {
			text += field.Column + "=" + formatValue(field.Value, field.Binary) + ";"
		}
		text += "}"
	}
	return text + "]"
}

func formatValue(value []byte, binary bool) string {
	if binary {
		return "b" + hex.EncodeToString(value)
	}
	return "t" + hex.EncodeToString(value)
}

func number(word string) uint64 { return must(strconv.ParseUint(word, 10, 64)) }

func milliseconds(word string) time.Duration { return time.Duration(number(word)) * time.Millisecond }

func each[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
