// Command wire loads a server through Kafka's protocol with franz-go, and prints its figures as JSON.
//
//	wire [flags] create|produce|consume|delete
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	address    = flag.String("address", "", "the broker, as host:port")
	topic      = flag.String("topic", "", "the topic")
	partitions = flag.Int("partitions", 16, "the partitions to create")
	poolPath   = flag.String("pool", "", "the file of values to cycle through")
	records    = flag.Int("records", 0, "how many records to write or read")
	codec      = flag.String("compression", "none", "lz4 or none")
)

func main() {
	flag.Parse()
	// The client shares the cores with the server, so it spends memory to save time.
	debug.SetGCPercent(800)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	actions := map[string]func(context.Context) error{
		"create": createTopic, "produce": timed(produce), "consume": timed(consume), "delete": deleteTopic,
	}
	action, known := actions[flag.Arg(0)]
	if !known {
		log.Fatal("the action is one of create, produce, consume and delete")
	}
	if err := action(ctx); err != nil {
		log.Fatalf("%s: %v", flag.Arg(0), err)
	}
}

func connect(options ...kgo.Opt) *kgo.Client {
	if *address == "" {
		log.Fatal("-address is required")
	}
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(*address), kgo.DisableClientMetrics())...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

// timed prints the figures of a load. Reading the pool is not part of them.
func timed(load func(context.Context, *pool) error) func(context.Context) error {
	return func(ctx context.Context) error {
		values, err := readPool(*poolPath, *records)
		if err != nil {
			return err
		}
		start, cpuBefore := time.Now(), cpuSeconds()
		if err := load(ctx, values); err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(map[string]float64{
			"records_per_second": float64(*records) / time.Since(start).Seconds(),
			"client_cpu_seconds": cpuSeconds() - cpuBefore,
			"value_bytes":        float64(values.bytes),
		})
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// createTopic returns once every partition answers, so that no load is timed while it waits to retry.
func createTopic(ctx context.Context) error {
	client := connect()
	defer client.Close()
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: *topic, NumPartitions: int32(*partitions), ReplicationFactor: 1}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); err != nil {
		return err
	}
	for err := checkPartitions(ctx, client); err != nil; err = checkPartitions(ctx, client) {
		if ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

func checkPartitions(ctx context.Context, client *kgo.Client) error {
	asked := kmsg.ListOffsetsRequestTopic{Topic: *topic}
	for index := range int32(*partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = index, -1
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, asked)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, answered := range response.Topics {
		for _, partition := range answered.Partitions {
			if refusal := kerr.ErrorForCode(partition.ErrorCode); refusal != nil {
				err = errors.Join(err, fmt.Errorf("partition %d: %w", partition.Partition, refusal))
			}
		}
	}
	return err
}

func deleteTopic(ctx context.Context) error {
	client := connect()
	defer client.Close()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{*topic}
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: topic}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}
