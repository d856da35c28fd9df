/** The engine stores what the guest agent last reported, and keeps some of it when the VM goes down. */
import type { Entity } from '../../api/entity.ts';

const GUEST_RUNS = ['up', 'migrating', 'paused'];

export function hasReported(vm: Entity | undefined): boolean {
  return !!(vm?.text('fqdn') ?? vm?.text('guest_operating_system/family'));
}

/**
 * Whether the stored report is of this boot. The devices of the last boot stay until the engine first polls the host's
 * statistics. That has happened once the VM is up, or once the new guest's name or system has arrived.
 */
export function showsThisBoot(vm: Entity | undefined): boolean {
  return GUEST_RUNS.includes(vm?.status ?? '') || (vm?.status === 'powering_up' && hasReported(vm));
}
