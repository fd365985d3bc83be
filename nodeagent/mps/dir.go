// Package mps is what the node agent knows of NVIDIA's Multi-Process Service: the caps that a share gets, and how to ask
// the node's supervisor about it. Package supervisor runs the service, in a process that outlives the agent.
package mps

import "path/filepath"

// Dir is a node's MPS folder. The supervisor and the agent must see it at the same path as the host does.
//
//	pipe/            MPS's sockets, mounted into every share
//	shm/             the server's /dev/shm, mounted into every share that has none of its own
//	supervisor.sock  where the supervisor answers the agent
//
// All else in it is the supervisor's own. It never replaces the two folders, since running containers have them mounted.
type Dir string

// DefaultDir is emptied when the node boots.
const DefaultDir Dir = "/run/quotient/mps"

// Pipe returns the folder of MPS's sockets.
func (d Dir) Pipe() string { return filepath.Join(string(d), "pipe") }

// Shm returns the folder of the memory that the server shares with its clients.
func (d Dir) Shm() string { return filepath.Join(string(d), "shm") }

// Socket returns the path of the supervisor's socket.
func (d Dir) Socket() string { return filepath.Join(string(d), "supervisor.sock") }
