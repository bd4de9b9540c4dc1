      <mKahaDB directory="$data/mkahadb">
        <filteredPersistenceAdapters>
          <filteredKahaDB queue="mqtwin.internal.>">
            <persistenceAdapter><kahaDB indexWriteBatchSize="10000"/></persistenceAdapter>
          </filteredKahaDB>
          <filteredKahaDB queue="*.*">
            <persistenceAdapter><kahaDB indexWriteBatchSize="10000"/></persistenceAdapter>
          </filteredKahaDB>
          <filteredKahaDB topic="*.*">
            <persistenceAdapter><kahaDB indexWriteBatchSize="10000"/></persistenceAdapter>
          </filteredKahaDB>
          <filteredKahaDB>
            <persistenceAdapter><kahaDB indexWriteBatchSize="10000"/></persistenceAdapter>
          </filteredKahaDB>
        </filteredPersistenceAdapters>$locker
      </mKahaDB>
