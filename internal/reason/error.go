package reason

import (
	"errors"
	"fmt"
)

// Error is an error with a code.
type Error interface {
	error
	Code() Code
}

type codedError struct {
	error
	code Code
}

func (e codedError) Code() Code    { return e.code }
func (e codedError) Unwrap() error { return e.error }

// Errorf is fmt.Errorf for an error with this code.
func (c Code) Errorf(format string, args ...any) error {
	return codedError{fmt.Errorf(format, args...), c}
}

// Of returns the code of the outermost error that has one, or else the given code.
func Of(err error, otherwise Code) Code {
	if coded, ok := errors.AsType[Error](err); ok {
		return coded.Code()
	}
	return otherwise
}
