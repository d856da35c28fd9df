import { onTestFinished, vi } from 'vitest';
import { actionIn } from '../../../fixtures/in-process.ts';
import { listTrash } from '../../../src/engine/index.ts';
import { Model } from '../../support/model.ts';

/** A model whose manifests have `undo` on. */
export class UndoModel extends Model {
  keep: string | undefined = '7d';

  override declare(resources, rest = {}) {
    return super.declare(resources, { undo: this.keep && { keep: this.keep }, ...rest });
  }

  applying = (resources, options?) => this.declare(resources).apply(options);
  marker = (name: string) => this.object(name).marker;
  trash = async () => (await listTrash(actionIn(this.setting)[0])).map(({ address }) => address);
  inService = () =>
    this.host
      .inService()
      .map(({ name }) => name.replace(/part-.*/, 'part'))
      .sort();

  /** Returns the plan's changes and its warnings. */
  async undone(options = {}) {
    const lines: string[] = [];
    const onPlan = ({ changes, diagnostics }) => {
      lines.push(...changes.map(({ action, address }) => `${action} ${address}`));
      lines.push(
        ...diagnostics
          .filter(({ severity }) => severity === 'warning')
          .map(({ address, message }) => `${address}: ${message}`),
      );
    };
    const { failures } = await this.undo({ onPlan, ...options });
    return [...lines, ...failures.map(({ message }) => `failed: ${message}`)];
  }
}

export function daysLater(days: number) {
  onTestFinished(() => void vi.useRealTimers());
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + days * 86_400_000, shouldAdvanceTime: true });
}
