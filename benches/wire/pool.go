package main

import (
	"encoding/binary"
	"hash/crc32"
	"os"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A pool is the values that a load cycles through, and the totals of the whole load.
type pool struct {
	values [][]byte
	bytes  int
	// The sum of every record's checksum, which does not depend on their partitions.
	checksum uint64
}

// readPool reads a file that benches/compare/pool.py wrote.
func readPool(path string, records int) (*pool, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	read := new(pool)
	for rest := file[4:]; len(rest) > 0; {
		end := 4 + binary.BigEndian.Uint32(rest)
		read.values, rest = append(read.values, rest[4:end]), rest[end:]
	}
	for index, value := range read.values {
		uses := (records - index + len(read.values) - 1) / len(read.values)
		read.bytes += uses * len(value)
		read.checksum += uint64(uses) * checksum(value)
	}
	return read, nil
}

func checksum(value []byte) uint64 {
	return uint64(crc32.Checksum(value, castagnoli))
}
