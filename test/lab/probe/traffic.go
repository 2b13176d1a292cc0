package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

const (
	port = "9000"
	// marker fills all that is sent, for a capture to look for.
	marker = "a pod's secret "
	// patience tells a lost packet from one that a busy machine has held up.
	patience = 20 * time.Second
)

func serve() error {
	datagrams, err := net.ListenPacket("udp", ":"+port)
	if err != nil {
		return err
	}
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			if n, from, err := datagrams.ReadFrom(buffer); err == nil {
				_, _ = datagrams.WriteTo(buffer[:n], from) // The sender counts it as lost.
			}
		}
	}()
	streams, err := net.Listen("tcp", ":"+port)
	for err == nil {
		var conn net.Conn
		if conn, err = streams.Accept(); err == nil {
			go func() {
				defer conn.Close()
				n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, make([]byte, 1<<18))
				fmt.Fprintln(conn, n, conn.RemoteAddr().(*net.TCPAddr).IP)
			}()
		}
	}
	return err
}

func send(ip, size string) error {
	want, err := strconv.ParseInt(size, 10, 64)
	if err != nil {
		return err
	}
	address, chunk := net.JoinHostPort(ip, port), bytes.Repeat([]byte(marker), 1<<14)
	began := time.Now()
	conn, err := net.DialTimeout("tcp", address, 3*time.Second)
	if err != nil {
		return err
	}
	err = conn.SetDeadline(time.Now().Add(3 * patience))
	for left := want; left > 0 && err == nil; left -= int64(len(chunk)) {
		_, err = conn.Write(chunk[:min(left, int64(len(chunk)))])
	}
	var got int64
	var source string
	if err = errors.Join(err, conn.(*net.TCPConn).CloseWrite()); err == nil {
		_, err = fmt.Fscan(conn, &got, &source)
	}
	took := time.Since(began)
	if err != nil || got != want {
		return errors.Join(err, fmt.Errorf("%d of %d bytes arrived", got, want))
	}
	// It must be cut into fragments on any link.
	if err := exchange(address, chunk[:20000], 3*time.Second); err != nil {
		return fmt.Errorf("a large datagram: %w", err)
	}
	fmt.Println(source, took.Seconds())
	return nil
}

var errAnswer = errors.New("the answer is wrong")

// exchange takes the request itself for an answer, or a DNS message with a record in it.
func exchange(address string, request []byte, limit time.Duration) error {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	answer := make([]byte, len(request)+512)
	n, err := conn.Read(answer)
	var m dnsmessage.Message
	if err == nil && !bytes.Equal(answer[:n], request) && (m.Unpack(answer[:n]) != nil || len(m.Answers) == 0) {
		return errAnswer
	}
	return err
}

func ask(server, name string) error {
	query, err := (&dnsmessage.Message{Header: dnsmessage.Header{RecursionDesired: true}, Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}).Pack()
	if err != nil {
		return err
	}
	return steadily(net.JoinHostPort(server, "53"), query)
}

func stopped() bool {
	_, err := os.Stat("/tmp/stop")
	return err == nil
}

// steadily asks 200 times a second, and each time once.
func steadily(address string, request []byte) error {
	results, sent, lost := make(chan error, 1<<16), 0, 0
	fmt.Println("begun")
	for tick := time.Tick(5 * time.Millisecond); !stopped(); sent++ {
		<-tick
		go func() { results <- exchange(address, request, patience) }()
	}
	for range sent {
		if err := <-results; err != nil {
			if lost++; lost == 1 {
				fmt.Println(err)
			}
		}
	}
	fmt.Println("lost", lost, "of", sent)
	return nil
}

func capture(name, text string) error {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	conn, err := packet.Listen(link, packet.Raw, unix.ETH_P_ALL, nil)
	if err != nil {
		return err
	}
	fmt.Println("begun")
	total, holding := 0, 0
	for buffer := make([]byte, 1<<17); !stopped(); {
		if err := conn.SetDeadline(time.Now().Add(100 * time.Millisecond)); err != nil {
			return err
		}
		n, _, _ := conn.ReadFrom(buffer)
		if total += max(n, 0); n > 0 && bytes.Contains(buffer[:n], []byte(text)) {
			holding++
		}
	}
	fmt.Println("found in", holding, "packets of", total, "bytes")
	return nil
}
