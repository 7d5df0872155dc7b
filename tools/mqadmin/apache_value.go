package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// These turn the value of one of Apache's flags into the values of one of ours.

// apacheBool refuses what Java would read as false, such as yes.
func apacheBool(text string) ([]string, error) {
	if text = strings.ToLower(text); text != "true" && text != "false" {
		return nil, errors.New("write true or false")
	}
	return []string{text}, nil
}

func apacheCount(text string) ([]string, error) {
	n, err := parseCount(text)
	return []string{plain(n)}, err
}

// apacheRetries gives attempts, which count the first one too.
func apacheRetries(text string) ([]string, error) {
	retries, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("write a whole number, 0 or more")
	}
	return []string{plain(int64(retries) + 1)}, nil
}

// apachePermission gives whether the topic is read-only.
func apachePermission(text string) ([]string, error) {
	if text != "6" && text != "4" {
		return nil, errors.New("write 6, or 4 to refuse sends; a topic can always be read, and group pause holds back a group")
	}
	return []string{strconv.FormatBool(text == "4")}, nil
}

func apacheKeys(text string) ([]string, error) { return strings.Fields(text), nil }

func apacheTags(text string) ([]string, error) {
	return remoting.Subscription{Expression: text}.Tags(), nil
}

// apacheDate has the milliseconds as a number after a colon, so that :5 is 5 ms.
var apacheDate = regexp.MustCompile(`^(\d{4}-\d+-\d+#\d+:\d+:\d+):(\d{1,3})$`)

func parseApacheTime(text string) (time.Time, error) {
	const latest = 253_370_000_000_000 // Java's largest long stands for no limit, and its year has too many digits.
	if millis, err := strconv.ParseUint(text, 10, 63); err == nil {
		return time.UnixMilli(int64(min(millis, latest))), nil
	}
	if match := apacheDate.FindStringSubmatch(text); match != nil {
		millis, _ := strconv.Atoi(match[2])
		if t, err := time.ParseInLocation("2006-1-2#15:4:5", match[1], time.Local); err == nil {
			return t.Add(time.Duration(millis) * time.Millisecond), nil
		}
	}
	return time.Time{}, errors.New("write milliseconds since 1970, or a local time such as 2026-01-31#09:30:00:000")
}

func apacheTime(text string) ([]string, error) {
	t, err := parseApacheTime(text)
	return []string{t.UTC().Format(time.RFC3339Nano)}, err
}

// apacheLastTime is for an end that Apache includes.
func apacheLastTime(text string) ([]string, error) {
	t, err := parseApacheTime(text)
	return []string{t.Add(time.Millisecond).UTC().Format(time.RFC3339Nano)}, err
}

// apacheTarget gives where a reset goes.
func apacheTarget(text string) ([]string, error) {
	switch text {
	case "now", "-1":
		return []string{"end"}, nil
	case "0":
		return []string{"start"}, nil
	}
	return apacheTime(text)
}

func apacheBackoff(text string) ([]string, error) {
	const mostDelays = 64
	policy := remoting.RetryPolicy{Exponential: &remoting.ExponentialRetry{InitialMillis: 5000, MaxMillis: 7_200_000, Multiplier: 2}}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&policy); err != nil {
		return nil, err
	}
	var delays []string
	switch e := policy.Exponential; {
	case policy.Type == "EXPONENTIAL" && e != nil:
		if e.InitialMillis < 1 || e.MaxMillis < e.InitialMillis || e.Multiplier < 1 {
			return nil, errors.New("it needs 0 < initial <= max, and a multiplier of 1 or more")
		}
		delay := e.InitialMillis
		for ; e.Multiplier > 1 && delay < e.MaxMillis && len(delays) < mostDelays; delay = min(delay, e.MaxMillis/e.Multiplier+1) * e.Multiplier {
			delays = append(delays, plain(delay)+"ms")
		}
		delays = append(delays, plain(min(delay, e.MaxMillis))+"ms")
	case cmp.Or(policy.Type, "CUSTOMIZED") != "CUSTOMIZED":
		return nil, errors.New("its type is CUSTOMIZED or EXPONENTIAL")
	case policy.Customized != nil:
		for _, delay := range policy.Customized.DelaysMillis {
			delays = append(delays, plain(delay)+"ms")
		}
	}
	return []string{cmp.Or(strings.Join(delays, ","), defaultBackoff)}, nil
}
