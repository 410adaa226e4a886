// go-cose: decoding, both signatures and the bindings. _peers.py gives the protocol.
package main

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/veraison/go-cose"
)

type collection struct {
	CcaPlatform   []byte `cbor:"44234,keyasint"`
	Realm         []byte `cbor:"44241,keyasint"`
	SlicePlatform []byte `cbor:"-70000,keyasint"`
	Slice         []byte `cbor:"-70001,keyasint"`
	Tree          []byte `cbor:"-70002,keyasint"`
}

type claims struct {
	Challenge      []byte `cbor:"10,keyasint"`
	InstanceID     []byte `cbor:"256,keyasint"`
	RealmKey       []byte `cbor:"44237,keyasint"`
	AttestationKey []byte `cbor:"-70014,keyasint"`
	PlatformDigest []byte `cbor:"-70020,keyasint"`
	Tree           struct {
		Digest []byte `cbor:"2,keyasint"`
	} `cbor:"-70026,keyasint"`
}

type part struct {
	message cose.Sign1Message
	claims  claims
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verifierOf(point []byte) cose.Verifier {
	curve, algorithm, size := elliptic.P256(), cose.AlgorithmES256, len(point)/2
	if size == 48 {
		curve, algorithm = elliptic.P384(), cose.AlgorithmES384
	}
	x, y := new(big.Int).SetBytes(point[1:1+size]), new(big.Int).SetBytes(point[1+size:])
	return must(cose.NewVerifier(algorithm, &ecdsa.PublicKey{Curve: curve, X: x, Y: y}))
}

func (p *part) read(data []byte) bool {
	return p.message.UnmarshalCBOR(data) == nil && cbor.Unmarshal(p.message.Payload, &p.claims) == nil
}

func bound(digest, data []byte) bool {
	sum := sha256.Sum256(data)
	return bytes.Equal(digest, sum[:])
}

func accepts(token []byte, anchors map[string]cose.Verifier) bool {
	var parts collection
	var platform, guest part
	var key []byte
	switch {
	case cbor.Unmarshal(token, &parts) != nil:
		return false
	case parts.Realm != nil:
		if !platform.read(parts.CcaPlatform) || !guest.read(parts.Realm) ||
			!bound(platform.claims.Challenge, guest.claims.RealmKey) {
			return false
		}
		key = guest.claims.RealmKey
	default:
		if !platform.read(parts.SlicePlatform) || !guest.read(parts.Slice) ||
			!bound(guest.claims.PlatformDigest, parts.SlicePlatform) || !bound(guest.claims.Tree.Digest, parts.Tree) {
			return false
		}
		key = platform.claims.AttestationKey
	}
	anchor, known := anchors[string(platform.claims.InstanceID)]
	return known && platform.message.Verify(nil, anchor) == nil && guest.message.Verify(nil, verifierOf(key)) == nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	for batches := bufio.NewScanner(os.Stdin); batches.Scan(); {
		var listed []map[string]any
		must(0, json.Unmarshal(must(os.ReadFile(batches.Text()+"/anchors.json")), &listed))
		anchors := map[string]cose.Verifier{}
		for _, anchor := range listed {
			instance := must(hex.DecodeString(anchor["instance-id"].(string)))
			anchors[string(instance)] = verifierOf(must(hex.DecodeString(anchor["point"].(string))))
		}
		var tokens [][]byte
		for _, line := range strings.Fields(string(must(os.ReadFile(batches.Text() + "/tokens.hex")))) {
			tokens = append(tokens, must(hex.DecodeString(line)))
		}
		accepted, start := 0, cpuTime()
		for _, token := range tokens {
			if accepts(token, anchors) {
				accepted++
			}
		}
		fmt.Println(accepted, (cpuTime() - start).Seconds())
	}
}
