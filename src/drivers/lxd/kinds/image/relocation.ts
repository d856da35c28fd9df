/** Moves an image to another server, which is the only way there for one whose instance is gone. */
import type { RelocationCapability } from '../../../../sdk/index.ts';
import { progressMeter } from '../../../../toolkit/images/progress.ts';
import type { LxdClient } from '../../api/client.ts';
import { routeTo } from './find.ts';
import type { ImageNotes, Spec } from './schema.ts';
import { fingerprintIn } from './source.ts';
import { create, store } from './write.ts';

async function* metered(chunks: AsyncIterable<Buffer>, report: (doneBytes: number) => void) {
  let done = 0;
  for await (const chunk of chunks) {
    done += chunk.length;
    report(done);
    yield chunk;
  }
}

export const imageRelocation: RelocationCapability<LxdClient, Spec, ImageNotes> = {
  lasting: ['fingerprint', 'bytes'],
  localNotes: ['unmarked', 'foreign', 'capturing'],
  assess: async () => ({ impact: 'none' }),

  copy(context) {
    const { source, signal, progress } = context;
    const fingerprint = fingerprintIn(source.id) ?? '';
    // An export has the format of an upload, also for a split image.
    const open = async () => {
      const { headers, body } = await source.client.download(
        routeTo(source, source.spec, fingerprint, 'export'),
        signal,
      );
      const report = progressMeter(Number(source.object.attributes.bytes) || undefined, progress);
      return { contentType: headers['content-type'], body: metered(body, report) };
    };
    return create(context, ['copy', () => store(context, fingerprint, open)]);
  },
};
