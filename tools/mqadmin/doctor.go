package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/doctor"
)

func doctorCommand() command {
	return command{
		name: "doctor", summary: "name what is wrong with the cluster, with the evidence and the cure", offline: true, run: runDoctor,
		details: "It changes nothing, works with whichever servers answer, and ends within --timeout.\n" +
			"It exits with 9 for warnings or checks that it could not make, and with 10 for problems. See docs/operations.md.",
		flags: []cli.Flag{
			option("topic", "leave out what has nothing to do with this `TOPIC`"),
			option("group", "leave out what has nothing to do with this consumer `GROUP`"),
			repeatable("server", "also ask the broker at this `ADDRESS`, which no NameServer need know"),
		},
		examples: []string{"--topic orders --group billing", "--server 10.0.0.2:10911 --json"},
	}
}

func runDoctor(s *session) error {
	f := s.flags()
	config := doctor.Config{
		Topic:   value(f, "topic", func(name string) (string, error) { return name, remoting.ValidateTopic(name) }),
		Group:   value(f, "group", func(name string) (string, error) { return name, remoting.ValidateGroup(name) }),
		Servers: s.cli.StringSlice("server"), Timeout: s.timeout,
	}
	for _, address := range config.Servers {
		if !remoting.IsAddress(address) {
			f.refuse("server", address, usageError("write host:port"))
		}
	}
	if f.err != nil {
		return f.err
	}
	cluster, err := s.namedCluster()
	if err != nil {
		return err
	}
	dialer, err := cluster.TLS.Dialer()
	if err != nil {
		return usageError(err.Error())
	}
	config.NameServers, config.Dial, config.Signer = cluster.NameServers, dialer.Dial, remoting.NewSigner(cluster.AccessKey, cluster.SecretKey)

	report := doctor.Examine(s.ctx, config)
	if s.ctx.Err() != nil {
		return errInterrupted
	}
	for i, finding := range report.Findings {
		report.Findings[i].Command = s.forThisCluster(finding.Command)
	}
	if err := s.out.show(report, reportTables(report)...); err != nil {
		return err
	}
	return verdictOf(report)
}

func reportTables(report doctor.Report) (tables []table) {
	for _, f := range report.Findings {
		t := newTable(strings.ToUpper(string(f.Severity)), fmt.Sprintf("%s (%s)", f.Summary, f.Cause))
		label := "evidence"
		for _, line := range f.Evidence {
			t.add(label, line)
			label = ""
		}
		if t.add("cure", f.Cure); f.Command != "" {
			t.add("run", f.Command)
		}
		tables = append(tables, t)
	}
	var unchecked table
	for _, u := range report.Unchecked {
		unchecked.add("UNCHECKED", u.Check+": "+u.Reason)
	}
	if unchecked != nil {
		tables = append(tables, unchecked)
	}
	seen := report.Seen
	last := fmt.Sprintf("Examined %s, %s, %s, %s and %s.", counted(seen.NameServers, "NameServer"), counted(seen.Brokers, "broker group"),
		counted(seen.Replicas, "replica"), counted(seen.Topics, "topic"), counted(seen.Groups, "consumer group"))
	if report.Verdict == doctor.Healthy {
		last += " All is well."
	}
	return append(tables, table{{last}})
}

func verdictOf(report doctor.Report) error {
	tally := map[doctor.Severity]int{}
	for _, f := range report.Findings {
		tally[f.Severity]++
	}
	text := fmt.Sprintf("%s, %s, %s not made",
		counted(tally[doctor.Problem], "problem"), counted(tally[doctor.Warning], "warning"), counted(len(report.Unchecked), "check"))
	switch report.Verdict {
	case doctor.Problem:
		return exitError{exitProblems, text}
	case doctor.Warning:
		return exitError{exitWarnings, text}
	default:
		return nil
	}
}
