// Runs the OpenTelemetry Collector's OTLP receiver on two loopback addresses, and prints each sample that it decodes:
// service, thread, the frames from the root with their types, and the count. With a folder, it serves TLS from there.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func attribute(tables pprofile.ProfilesDictionary, indices []int32, key string) string {
	for _, index := range indices {
		if found := tables.AttributeTable().At(int(index)); tables.StringTable().At(int(found.KeyStrindex())) == key {
			return found.Value().AsString()
		}
	}
	return ""
}

func stack(tables pprofile.ProfilesDictionary, sample pprofile.Sample) (frames []string) {
	for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().AsRaw() {
		location := tables.LocationTable().At(int(index))
		kind := attribute(tables, location.AttributeIndices().AsRaw(), "profile.frame.type")
		ids := tables.MappingTable().At(int(location.MappingIndex())).AttributeIndices().AsRaw()
		for _, line := range location.Lines().All() {
			name := tables.StringTable().At(int(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()))
			id := attribute(tables, ids, "process.executable.build_id.gnu")
			frames = append([]string{fmt.Sprintf("%s/%s/%.8s", name, kind, id)}, frames...)
		}
	}
	return frames
}

func show(_ context.Context, all pprofile.Profiles) error {
	tables := all.Dictionary()
	for _, resource := range all.ResourceProfiles().All() {
		service, _ := resource.Resource().Attributes().Get("service.name")
		for _, sample := range resource.ScopeProfiles().At(0).Profiles().At(0).Samples().All() {
			thread := attribute(tables, sample.AttributeIndices().AsRaw(), "thread.name")
			fmt.Printf("%s;%s;%s %d\n", service.AsString(), thread, strings.Join(stack(tables, sample), ";"), sample.Values().At(0))
		}
	}
	return nil
}

func main() {
	protocols := map[string]any{}
	for index, name := range []string{"grpc", "http"} {
		protocol := map[string]any{"endpoint": os.Args[1+index]}
		if len(os.Args) > 3 {
			protocol["tls"] = map[string]any{"cert_file": os.Args[3] + "/server.pem", "key_file": os.Args[3] + "/server.key"}
		}
		protocols[name] = protocol
	}
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config := factory.CreateDefaultConfig()
	must(0, confmap.NewFromStringMap(map[string]any{"protocols": protocols}).Unmarshal(config))
	settings := receivertest.NewNopSettings(factory.Type())
	receiver := must(factory.CreateProfiles(context.Background(), settings, config, must(xconsumer.NewProfiles(show))))
	must(0, receiver.Start(context.Background(), componenttest.NewNopHost()))
	fmt.Fprintln(os.Stderr, "ready")
	select {}
}
