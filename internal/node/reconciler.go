package node

import (
	"context"
	"errors"
)

func (n *Node) addReconciler(context.Context) error { return errors.New("not wired yet") }
