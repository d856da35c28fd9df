/**
 * All that the CLI may import from the engine.
 * Importing a value from here loads the whole engine, so commands that need only the store do not use it.
 */

// The actions.
export { type ApplyRequest, applyProject } from './actions/apply.ts';
export { applySavedPlan, openSavedPlan, remakeSavedPlan } from './actions/apply-saved.ts';
export type { ActionContext } from './actions/context.ts';
export { checkDrift } from './actions/drift.ts';
export { moveRecords, removeRecords, taintRecords, untaintRecords } from './actions/edit-state.ts';
export { generateManifest } from './actions/generate/manifest.ts';
export { dependencyGraph, type Graph } from './actions/graph.ts';
export { checkHealth, type Health } from './actions/health.ts';
export { importResource } from './actions/import.ts';
export { draftStarter } from './actions/init.ts';
export { type NamedMachine, withMachine, withMachines } from './actions/machines/access.ts';
export { type InventoryHost, listMachines } from './actions/machines/inventory.ts';
export { listLogins, type MachineLogin } from './actions/machines/logins.ts';
export { changePower } from './actions/machines/power.ts';
export { wordsFor } from './actions/machines/select.ts';
export { listSnapshots } from './actions/machines/snapshot-plan.ts';
export { changeSnapshots } from './actions/machines/snapshots.ts';
export { machineStatuses } from './actions/machines/status.ts';
export { isPartial, planProject } from './actions/plan.ts';
export { type Recovery, recoverState } from './actions/recover.ts';
export { describeRecord } from './actions/show-record.ts';
export { handOverRecords } from './actions/stacks/hand-over.ts';
export { emptyTrash, listTrash } from './actions/undo/trash.ts';
export { type UndoResult, undoLastRun } from './actions/undo/undo.ts';
export { validateProject } from './actions/validate.ts';

// What an apply reports.
export type { ApplyResult } from './apply/apply.ts';
export type { Activity, ApplyEvent, Failure, PowerCommand } from './apply/events.ts';

// For `explain` and shell completion.
export { lifecycleSchema, timeoutsSchema } from './desired/lifecycle.ts';
export { lookupSchema } from './desired/lookup.ts';
export { loadProject, type ProjectSource } from './desired/project.ts';
// What a plan holds.
export type { Action, Change } from './plan/changes.ts';
export type { OutputChange } from './plan/output-changes.ts';
export type { Plan, PlanOptions } from './plan/plan.ts';
export { fieldToJson, type ShownField, type ShownItem } from './plan/show-field.ts';
export { undoSchema } from './plan/trash/setting.ts';
