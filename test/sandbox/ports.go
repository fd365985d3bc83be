package sandbox

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

const loopback = "127.0.0.1"

// Ports come from below the range that the kernel gives to outgoing connections, one of which could otherwise take the
// port of a process that is being restarted.
const lowestPort, portRange = 20000, 12000

type port int

func (p port) String() string  { return strconv.Itoa(int(p)) }
func (p port) address() string { return net.JoinHostPort(loopback, p.String()) }
func (p port) https() string   { return "https://" + p.address() }

// ports hands out free ports, each once. Like a scanner, it keeps its error until asked.
type ports struct {
	// taken holds a UDP socket of each number, which tells other sandboxes that it is spoken for while nothing listens.
	taken []net.PacketConn
	err   error
}

// pick returns the preferred port if that is free, and else any.
func (ps *ports) pick(preferred port) port {
	const attempts = 200
	p := preferred
	for range attempts {
		if p != 0 && ps.claim(p) {
			return p
		}
		p = port(lowestPort + rand.N(portRange))
	}
	ps.err = errors.New("no port from 20000 to 31999 is free on " + loopback + "; check that the loopback interface is up")
	return 0
}

func (ps *ports) any() port { return ps.pick(0) }

func (ps *ports) claim(p port) bool {
	mark, err := net.ListenPacket("udp", p.address())
	if err != nil {
		return false
	}
	ps.taken = append(ps.taken, mark)
	return canBind(p)
}

// canBind reports whether a TCP port is free. No process is started meanwhile, since it would have a copy of the socket, and so keep the port.
func canBind(p port) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: int(p), Addr: netip.MustParseAddr(loopback).As4()}) == nil
}

func (ps *ports) release() {
	for _, mark := range ps.taken {
		_ = mark.Close() // Nothing was sent on it.
	}
}
