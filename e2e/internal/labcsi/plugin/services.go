package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/drainhold/drainhold/e2e/internal/labcsi/wire"
)

type identity struct {
	csi.UnimplementedIdentityServer
}

func (identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: wire.PluginID, VendorVersion: "1"}, nil
}

func (identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	service := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	return &csi.GetPluginCapabilitiesResponse{
		Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_Service_{Service: service}}},
	}, nil
}

func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

type controller struct {
	csi.UnimplementedControllerServer
}

func (controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	rpc := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME}
	return &csi.ControllerGetCapabilitiesResponse{
		Capabilities: []*csi.ControllerServiceCapability{{Type: &csi.ControllerServiceCapability_Rpc{Rpc: rpc}}},
	}, nil
}

func (controller) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities},
	}, nil
}

func (controller) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	call := wire.Entry{Method: wire.ControllerPublish, Node: r.NodeId, Volume: r.VolumeId}
	return &csi.ControllerPublishVolumeResponse{}, perform(ctx, call, func() error { return nil })
}

func (controller) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	call := wire.Entry{Method: wire.ControllerUnpublish, Node: r.NodeId, Volume: r.VolumeId}
	return &csi.ControllerUnpublishVolumeResponse{}, perform(ctx, call, func() error { return nil })
}

type node struct{ csi.UnimplementedNodeServer }

func (node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	if !*staging {
		return &csi.NodeGetCapabilitiesResponse{}, nil
	}
	rpc := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{
		Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: rpc}}},
	}, nil
}

// NodeStageVolume has nothing to do, since Nomad makes the directory.
func (node) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	call := wire.Entry{Method: wire.NodeStage, Node: *nodeName, Volume: r.VolumeId}
	return &csi.NodeStageVolumeResponse{}, perform(ctx, call, func() error { return nil })
}

func (node) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	call := wire.Entry{Method: wire.NodeUnstage, Node: *nodeName, Volume: r.VolumeId}
	return &csi.NodeUnstageVolumeResponse{}, perform(ctx, call, func() error { return nil })
}

func (node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: *nodeName}, nil
}

// Nomad puts the allocation's ID in the target path.
var allocID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func (node) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	call := wire.Entry{Method: wire.NodePublish, Node: *nodeName, Volume: r.VolumeId, Alloc: allocID.FindString(r.TargetPath)}
	return &csi.NodePublishVolumeResponse{}, perform(ctx, call, func() error {
		if err := os.MkdirAll(r.TargetPath, 0o777); err != nil {
			return err
		}
		// Nomad ignores a failed unpublish if it can remove the target itself. A
		// file prevents that, as a mount would.
		return os.WriteFile(filepath.Join(r.TargetPath, "volume-id"), []byte(r.VolumeId), 0o644)
	})
}

func (node) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	call := wire.Entry{Method: wire.NodeUnpublish, Node: *nodeName, Volume: r.VolumeId, Alloc: allocID.FindString(r.TargetPath)}
	return &csi.NodeUnpublishVolumeResponse{}, perform(ctx, call, func() error { return os.RemoveAll(r.TargetPath) })
}
