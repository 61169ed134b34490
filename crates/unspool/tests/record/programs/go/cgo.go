package main

// void c_outer(void);
import "C"

func init() { workloads["cgo"] = callC }

//go:noinline
func callC() { C.c_outer() }

//export goCallback
func goCallback() { inner() }
