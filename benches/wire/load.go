package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// Within the default max.message.bytes.
	batchBytes    = 1_000_000
	bufferedBytes = 64 << 20
	// Records are allocated this many at a time.
	slabRecords = 4096
)

// produce is idempotent and waits for all replicas, as clients do by default. It fills one batch at a time.
func produce(ctx context.Context, pool *pool) error {
	compression := kgo.NoCompression()
	if *codec == "lz4" {
		compression = kgo.Lz4Compression()
	}
	client := connect(
		kgo.DefaultProduceTopic(*topic),
		kgo.ProducerBatchCompression(compression),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerLinger(time.Second),
		kgo.RecordPartitioner(kgo.StickyPartitioner()),
		kgo.MaxBufferedRecords(bufferedBytes/len(pool.values[0])),
	)
	defer client.Close()
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			log.Fatalf("produce: %v", err)
		}
	}
	for first := 0; first < *records; first += slabRecords {
		slab, now := make([]kgo.Record, min(slabRecords, *records-first)), time.Now()
		for index := range slab {
			record := &slab[index]
			record.Value, record.Timestamp = pool.values[(first+index)%len(pool.values)], now
			// A context that can end would be checked under a lock for each record.
			client.Produce(context.Background(), record, acknowledged)
		}
	}
	return client.Flush(ctx)
}

// consume reads the topic from its start, with no group, and fails unless it holds what produce wrote.
func consume(ctx context.Context, pool *pool) error {
	client := connect(kgo.ConsumeTopics(*topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	count, sum := 0, uint64(0)
	for count < *records {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d records: %w", count, *records, err)
		}
		fetches.EachRecord(func(record *kgo.Record) {
			count, sum = count+1, sum+checksum(record.Value)
		})
	}
	if count != *records || sum != pool.checksum {
		return fmt.Errorf("wrote %d records and read %d, with another checksum", *records, count)
	}
	return nil
}
